"""The clock, the wheel, the stores and the consumers' turns against the plainest model of each."""

import heapq
import random

import pytest

from rabbitsim.core import Client, Cluster, rules_for
from rabbitsim.core.messages.envelope import address
from rabbitsim.core.messages.message import Message
from rabbitsim.core.messages.wheel import Wheel
from rabbitsim.core.queues.consumers import Consumer, RoundRobin
from rabbitsim.core.queues.single_active import SingleActiveConsumer
from rabbitsim.core.queues.store import PriorityStore
from rabbitsim.core.time.clock import NEVER, Clock
from rabbitsim.workload.timed_call import TimedCall

ENVELOPE = address("", ("",), {}, None, b"", True)
DELAYS_US = {
    "tiny": lambda rng: rng.randrange(4),
    "fixed": lambda rng: 1_800_000_000,
    "uniform": lambda rng: rng.randrange(1_800_000_000),
    "every-scale": lambda rng: rng.randrange(1 << rng.randrange(1, 50)),
    "ring-edges": lambda rng: (16 ** rng.randrange(1, 8)) + rng.randrange(-2, 3),
}


def message(number):
    return Message(ENVELOPE, number, number, 0, 0)


@pytest.mark.parametrize("shape", DELAYS_US)
@pytest.mark.parametrize("lag_us", [0, 10**7])
def test_the_wheel_releases_as_a_heap_does(shape, lag_us):
    rng, wheel, heap = random.Random(shape), Wheel(), []
    now_us = added = 0
    for _ in range(12):
        for _ in range(rng.choice([1, 30, 1500])):
            now_us = max(now_us, min(now_us + rng.randrange(3), wheel.first_us))
            due_us = now_us + DELAYS_US[shape](rng)
            added += 1
            rng.choice([wheel.add, wheel.pack, wheel.pack])(message(added), now_us, due_us, added)
            heapq.heappush(heap, (due_us, added))
        if rng.random() < 0.5:
            from_order = added - rng.choice([-1, 0, 20, 2000])
            cut = [(due_us, each.number) for due_us, each in wheel.cut(from_order)]
            assert cut == sorted(entry for entry in heap if entry[1] >= from_order)
            heap = sorted(set(heap) - set(cut))
        assert sorted((due_us, each.number) for due_us, each in wheel.contents()) == sorted(heap)
        for _ in range(rng.choice([min(1, len(heap)), len(heap) // 2, len(heap)])):
            due_us, number = heapq.heappop(heap)
            assert (wheel.first_us, wheel.first_order) == (due_us, number)
            now_us = max(now_us, due_us + lag_us)
            assert wheel.take().number == number
        assert wheel.count == len(heap)


def fields(of):
    return {name: value for name in dir(of) if name[0] != "_" and not callable(value := getattr(of, name))}


# What only a stay in a queue sets. `delayed` is set once the message is in the wheel.
OF_A_STAY = "expires_us enqueued_us delivered_us started_us attempts returns redelivered paged counts delayed"


@pytest.mark.parametrize("past", [{}, {"queue": 0}, {"consumer": 0, "attempts": 1}, {"failures": 1}])
@pytest.mark.parametrize("most", [False, True])
def test_a_packed_message_comes_back_whole(past, most):
    big = 2**31 - 1
    sent = Message(ENVELOPE, big, big - 1, big - 2, 255) if most else Message(ENVELOPE, 0, 0, 0, -1)
    others = set(fields(sent)) - {
        "envelope",
        "number",
        "row",
        "size",
        "priority",
        "queue",
        "consumer",
        "failures",
    }
    for index, name in enumerate(sorted(others - set(OF_A_STAY.split())) if most else []):
        wide = name.endswith(("_us", "_ms", "seed"))
        setattr(sent, name, {"traced": True, "node": 255}.get(name, (2**62 if wide else big) - 3 - index))
    sent.exchange = big if most else -1
    for name, value in past.items():
        setattr(sent, name, value)
    wheel = Wheel()
    wheel.pack(sent, 0, 5, 7)
    assert fields(wheel.contents()[0][1]) == fields(taken := wheel.take()) == fields(sent)
    assert (taken is sent) == bool(past)


@pytest.mark.parametrize("start_us", [0, NEVER // 64 - 1500, NEVER // 2])
@pytest.mark.parametrize("seed", range(5))
def test_timers_fire_by_time_and_then_in_the_order_of_arming(seed, start_us):
    rng, clock, armed, fired = random.Random(seed), Clock(), {}, []
    clock.run_until(start_us)

    def stir():
        for _ in range(rng.randrange(4)):
            index = rng.randrange(len(timers))
            if rng.random() < 0.2:
                clock.disarm(timers[index])
                armed.pop(index, None)
            else:
                due_us = clock.now_us + rng.randrange(20)
                clock.arm(timers[index], due_us)
                armed[index] = (due_us, clock.scheduled)

    def fire(index):
        assert index == min(armed, key=armed.get)
        assert armed.pop(index)[0] == clock.now_us
        fired.append(index)
        stir()

    timers = [TimedCall(lambda index=index: fire(index)) for index in range(40)]
    for until_us in range(start_us, start_us + 3000, 7):
        stir()
        clock.run_until(until_us)
        assert clock.next_due_us() == min(armed.values(), default=(NEVER,))[0] > until_us
    assert len(fired) > 300


@pytest.mark.parametrize("top_level", [0, 10, 255])
def test_the_store_is_first_in_first_out_within_a_level(top_level):
    rng, store, heap, taken = random.Random(top_level), PriorityStore(top_level), [], []
    for order in range(6000):
        roll = rng.random()
        if roll < 0.5 or not heap:
            new, level = message(order), rng.randint(0, top_level)
            new.order = order
            store.push(new, level)
            heapq.heappush(heap, (-level, order))
        elif roll < 0.6 and taken:
            back, level = taken.pop(rng.randrange(len(taken)))
            store.restore(back, level)
            heapq.heappush(heap, (-level, back.order))
        else:
            level = store.top_level()
            taken.append((store.pop(level), level))
            assert (-level, taken[-1][0].order) == heapq.heappop(heap)
    expected = [order for _, order in sorted(heap)]
    assert [each.order for each in store.contents()] == [each.order for each in store.drain()] == expected


def consumers(rng, count):
    outlet = Cluster(rules_for("4.2")).connect("app").channel(Client())
    made = [Consumer(outlet, "", serial, no_ack=False) for serial in range(count)]
    for each in made:
        each.priority, each.prefetch, each.active = rng.randrange(-1, 3), rng.randrange(1, 4), True
    return made


@pytest.mark.parametrize("seed", range(5))
def test_consumers_take_turns_within_their_priority(seed):
    rng, line, model = random.Random(seed), RoundRobin(), []
    everyone = consumers(rng, 30)
    for _ in range(3000):
        consumer = rng.choice(everyone)
        if consumer not in model:
            line.join(consumer)
            model = sorted([*model, consumer], key=lambda each: -each.priority)
        elif rng.random() < 0.3:
            line.leave(consumer)
            model.remove(consumer)
            consumer.priority = rng.randrange(-1, 3)
        else:
            assert line.take() is model.pop(0)


@pytest.mark.parametrize(("by_priority", "contested"), [(False, False), (True, False), (True, True)])
def test_the_best_of_those_still_waiting_becomes_the_single_active_consumer(by_priority, contested):
    rng, single = random.Random(1), SingleActiveConsumer(by_priority=by_priority, contested=contested)
    everyone = consumers(rng, 60)
    for consumer in rng.sample(everyone, 60):
        single.join(consumer)
    for consumer in rng.sample(everyone, 30):
        single.leave(consumer)
        everyone.remove(consumer)
    everyone.sort(key=lambda each: (-each.priority * by_priority, -each.prefetch * contested))
    for consumer in everyone:
        assert single.elect() is consumer
        single.leave(consumer)
    assert single.elect() is None
