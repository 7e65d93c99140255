"""The autoscaler: against a plain SimPy model of its rule, and together with all else that a scenario has."""

import math
import random
from collections import deque
from types import SimpleNamespace

import pandas as pd
import pytest
import simpy

import rabbitsim
from rabbitsim.workload import autoscaler

MS = 1000


def scenario(autoscale, publisher=None, worker=None, **more):
    return {
        "broker": {"profile": "ideal"},
        "queues": {"work": {}},
        "publishers": {"app": {"routing_key": "work", **(publisher or {"count": 100})}},
        "consumers": {
            "worker": {"queue": "work", "prefetch": 1, "service": "1s", "autoscale": autoscale}
            | (worker or {})
        },
    } | more


def play(*args, **more):
    return rabbitsim.run(scenario(*args, **more))


def sizes(result):
    """Each change in the number of workers that were asked for."""
    rows = result.workers.query("consumer == 'worker'")
    asked = rows.starting + rows.running + rows.down
    changed = asked.diff() != 0
    return list(zip(rows.time[changed], asked[changed], strict=True))


def plain_model(jobs, least, most, per_worker, every, startup, cooldown, limited):
    """Shares nothing with rabbitsim, and makes every poll. Times are microseconds; `jobs` are (arrival, service)."""
    env = simpy.Environment()
    ready, turns, pods, lives, starts, ends, counts = deque(), deque(), [], [], {}, [], [(0, least)]

    def dispatch():
        """As RabbitMQ: consumers take turns, and one that is busy at its turn is out until it acks."""
        while ready and turns:
            pod = turns.popleft()
            if not (pod.job.triggered or pod.told_to_go.triggered):
                pod.job.succeed(ready.popleft())
                turns.append(pod)

    def publish():
        for number, (at, _) in enumerate(jobs):
            yield env.timeout(at - env.now)
            ready.append(number)
            dispatch()

    def work(pod, wait):
        life = [env.now, math.inf]
        lives.append(life)
        yield env.timeout(wait) | pod.told_to_go
        while not pod.told_to_go.triggered:
            pod.job = env.event()
            if pod not in turns:
                turns.append(pod)
            dispatch()
            yield pod.job | pod.told_to_go
            if pod.job.triggered:
                starts[pod.job.value] = round(env.now)
                yield env.timeout(jobs[pod.job.value][1])
                ends.append(env.now)
        life[1] = env.now

    def add(wait):
        pods.append(SimpleNamespace(told_to_go=env.event(), job=None))
        env.process(work(pods[-1], wait))

    def scale():
        wishes = []
        yield env.timeout(0.25)  # after all else in that microsecond
        while len(ends) < len(jobs):
            wanted = min(max(math.ceil(len(ready) / per_worker), least), most)
            wishes = [(at, wish) for at, wish in wishes if at > env.now - cooldown] + [(env.now, wanted)]
            if limited:
                wanted = min(wanted, max(len(pods) + 4, 2 * len(pods)) if pods else 1)
            while len(pods) < wanted:
                add(startup)
            while len(pods) > max(wish for _, wish in wishes):
                pods.pop().told_to_go.succeed()
            if len(pods) != counts[-1][1]:
                counts.append((round(env.now), len(pods)))
            yield env.timeout(every)

    for _ in range(least):
        add(0)
    env.process(publish())
    env.run(env.process(scale()))
    paid = sum(min(gone, max(ends)) - came for came, gone in lives)
    return [starts[number] for number in range(len(jobs))], counts, paid


@pytest.mark.parametrize("seed", range(40))
def test_it_agrees_with_a_plain_simpy_model(seed):
    draw = random.Random(seed)
    jobs, at = [(0, MS)], 0
    for _ in range(6):  # bursts and trickles, with quiet spells between them
        at += draw.choice([0, 100, 1000]) * MS * MS
        gap = draw.choice([0.02, 0.5, 20])
        for _ in range(draw.randrange(10, 90)):
            at += 1 + round(draw.expovariate(1 / gap) * MS * MS)
            jobs.append((at, 1 + round(draw.expovariate(1 / 8) * MS * MS)))
    least, most, per_worker = draw.choice([0, 1, 3]), draw.choice([5, 40]), draw.choice([1, 2.5, 10])
    every, startup, cooldown = draw.choice([15, 30]), draw.choice([0, 7, 47]), draw.choice([0, 60, 100, 300])
    limited = seed % 3 == 0
    starts, counts, paid = plain_model(
        jobs, least, most, per_worker, every * MS * MS, startup * MS * MS, cooldown * MS * MS, limited
    )
    rule = {"min": least, "max": most, "backlog_per_worker": per_worker}
    rule |= {"every": f"{every}s", "startup": f"{startup}s", "cooldown": f"{cooldown}s"}
    result = play(
        rule | ({"step_up": "kubernetes"} if limited else {}),
        {"trace": pd.DataFrame(jobs, columns=["at", "service"]), "at": {"column": "at", "unit": "us"}},
        {"service": {"column": "service", "unit": "us"}},
    )
    assert sizes(result) == [(at / 1e6, count) for at, count in dict(counts).items()]
    assert (result.messages.started * 1e6).round().tolist() == starts
    assert result.summary["consumers"]["worker"] == {
        "peak_workers": max(count for _, count in counts),
        "worker_seconds": pytest.approx(paid / 1e6),
    }


def test_a_burst_by_hand():
    result = play({"backlog_per_worker": 10, "startup": "45s", "cooldown": "2min"}, until="10min")
    assert sizes(result) == [(0, 10), (150, 0)]  # it last wanted ten at 30 s
    assert result.messages.started.agg(["min", "max"]).tolist() == [45, 54]
    assert result.summary["consumers"] == {"worker": {"peak_workers": 10, "worker_seconds": 1500}}


def test_a_fixed_group_costs_while_it_is_up():
    faults = [{"at": "20s", "outage": {"consumer": "worker", "for": "5s"}}]
    result = play(None, worker={"count": 3, "start": "10s"}, faults=faults, until="100s")
    assert result.summary["consumers"] == {"worker": {"peak_workers": 3, "worker_seconds": 3 * 85}}


@pytest.mark.parametrize(
    ("step_up", "every", "expected"),
    [
        ("kubernetes", "15s", [(0, 1), (15, 5), (30, 10), (45, 20), (60, 30)]),
        ("kubernetes", "5s", [(0, 1), (5, 5), (20, 10), (35, 20), (50, 30)]),
        ({"workers": 10, "percent": 0, "per": "1min"}, "15s", [(0, 1), (15, 11), (75, 21), (135, 30)]),
    ],
)
def test_the_limit_on_each_step_up(step_up, every, expected):
    rule = {"backlog_per_worker": 1, "max": 30, "every": every, "step_up": step_up}
    assert sizes(play(rule, worker={"service": "1h"}))[: len(expected)] == expected


def test_a_worker_that_goes_finishes_its_message_and_hands_back_the_rest():
    rule = {"backlog_per_worker": 10, "cooldown": 0}
    result = play(rule, {"count": 3}, {"prefetch": 10, "service": "70s"})
    assert result.messages.started.tolist() == [0, 90, 180]
    assert result.messages.attempts.tolist() == [1, 2, 3]
    assert result.summary["processed_twice"] == 0
    assert result.summary["consumers"]["worker"]["worker_seconds"] == 210
    assert "grace: 30s" in result.summary["notes"][0]
    counted = play(rule | {"include_unacked": True}, {"count": 3}, {"prefetch": 10, "service": "70s"})
    assert counted.messages.started.tolist() == [0, 70, 140]


def test_work_that_is_always_killed_stops_the_run():
    result = play({"backlog_per_worker": 1, "grace": "30s"}, {"count": 1}, {"service": "10min"})
    assert result.summary["cut_short"] == "worker-killed"
    assert not result.passed
    assert "was killed" in result.explain(0)


def test_a_schedule_repeats_and_keeps_no_run_going():
    rule = {"backlog_per_worker": 10, "schedule": [{"at": "1h", "for": "10min", "min": 7, "every": "24h"}]}
    result = play(rule, {"count": 1, "at": "30h"})
    assert sizes(result) == [(0, 0), (3600, 7), (4470, 0), (90_000, 7), (90_870, 0), (108_000, 1)]
    assert result.summary["duration"] == 108_001


def test_idle_years_take_a_few_polls(monkeypatch):
    if not autoscaler.__file__.endswith(".py"):
        pytest.skip("compiled methods cannot be counted")
    polls, poll = [], autoscaler.Autoscaler.poll
    monkeypatch.setattr(autoscaler.Autoscaler, "poll", lambda self, now: polls.append(now) or poll(self, now))
    play({"backlog_per_worker": 10, "every": "1s"}, {"count": 3, "arrivals": {"every": "365d"}})
    assert 6 <= len(polls) < 30


def test_it_keeps_its_workers_while_the_queue_cannot_be_read():
    rule = {"backlog_per_worker": 10, "cooldown": 0}
    result = play(rule, worker={"service": "20s"}, faults=[{"at": "10s", "restart": "10min"}])
    assert sizes(result)[:2] == [(0, 10), (630, 8)]


FAULTS = {
    "outage": {"outage": {"consumer": "worker", "for": "2min"}},
    "crash": {"crash": {"consumer": "worker", "for": "2min"}},
    "restart": {"restart": "2min"},
    "stop_node": {"stop_node": {"node": 1, "for": "2min"}},
    "crash_node": {"crash_node": {"node": 1, "for": "2min"}},
    "rolling_restart": {"rolling_restart": "40s"},
    "drop_connections": {"drop_connections": "all"},
    "memory_alarm": {"memory_alarm": "2min"},
}


@pytest.mark.parametrize("at", ["10s", "47s", "61s", "92s"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_chain_with_retries_loses_nothing_in_a_fault(fault, at):
    rule = {"backlog_per_worker": 10, "startup": "20s", "cooldown": 0, "grace": "20s"}
    worker = {
        "prefetch": 3,
        "service": {"exponential": "5s"},
        "fail": 0.2,
        "publish": [{"routing_key": "next"}],
    }
    worker["retry"] = {"delays": ["10s"] * 9, "delay_with": "queue-per-delay"}
    described = scenario(rule, worker=worker, faults=[{"at": at, **FAULTS[fault]}])
    described["broker"]["nodes"] = 3
    described["queues"] = {"work": {"arguments": {"x-queue-type": "quorum"}}, "next": {}}
    described["consumers"]["second"] = {"queue": "next", "prefetch": 1, "autoscale": rule | {"every": "7s"}}
    result = rabbitsim.run(described)
    messages = result.messages
    assert result.summary["outcomes"]["pending"] == 0
    # Retries that are overdue in classic wait queues are lost when all nodes start together.
    lost = messages.query("outcome == 'lost'").message.tolist()
    assert len(lost) == sum(each.count for each in result.findings if "start together" in each.evidence)
    done = set(messages.query("outcome == 'acked' and consumer == 'second'").parent)
    assert done == set(range(100)) - set(lost)
    assert (result.workers[["starting", "running", "down", "leaving"]] >= 0).all(axis=None)
    assert result.workers.query("consumer == 'worker'").leaving.iloc[-1] == 0


@pytest.mark.parametrize(
    "fault", [{"outage": {"consumer": "worker"}}, {"crash_node": {"node": 1}}, {"delete": "work"}]
)
def test_a_run_ends_when_its_backlog_can_never_be_worked_off(fault):
    rule = {"backlog_per_worker": 1, "step_up": "kubernetes"}
    assert play(rule, faults=[{"at": "5.5s", **fault}]).summary["duration"] <= 6


def test_count_and_autoscale_replace_each_other_in_overrides():
    fixed = rabbitsim.run(scenario({"backlog_per_worker": 10}), {"consumers.worker.count": 4})
    assert sizes(fixed) == [(0, 4)]
    assert sizes(rabbitsim.run(fixed.scenario, {"consumers.worker.autoscale.backlog_per_worker": 20})) == [
        (0, 5)
    ]


@pytest.mark.parametrize(
    ("rule", "worker", "said"),
    [
        ({}, {"count": 2}, "keep one"),
        ({"min": 5, "max": 2}, {}, "above `max`"),
        ({"every": 0}, {}, "at least 1ms"),
        ({"backlog_per_worker": 0}, {}, "backlog_per_worker"),
        ({"step_up": "k8s"}, {}, "write `kubernetes`"),
        ({"schedule": [{"at": "1h", "for": "1s", "min": 2}]}, {}, "could miss it"),
    ],
)
def test_mistakes(rule, worker, said):
    with pytest.raises(rabbitsim.InputError, match=said):
        play({"backlog_per_worker": 1} | rule, worker=worker)


def test_a_saved_result_keeps_its_workers(tmp_path):
    result = play({"backlog_per_worker": 10, "startup": "5s"}, expect=["consumers.worker.peak_workers == 10"])
    result.save(tmp_path)
    loaded = rabbitsim.load(tmp_path)
    assert loaded.passed
    pd.testing.assert_frame_equal(loaded.workers, result.workers)
    assert "A worker costs from" in (tmp_path / "report.html").read_text()


def test_workers_that_hold_messages_hand_them_back_when_they_go():
    app = {"count": 20, "delay": "20min", "delay_with": "consumer-hold"}
    result = play({"backlog_per_worker": 10}, app, {"prefetch": 0})
    assert result.summary["outcomes"]["acked"] == 20
    assert result.messages.started.between(1200, 1260).all()
    assert result.summary["redelivered"] >= 60


def test_size_stays_within_the_limit_of_max():
    scenario = {
        "queues": {"work": {}},
        "publishers": {"app": {"routing_key": "work"}},
        "consumers": {"worker": {"queue": "work", "autoscale": {"max": 2, "backlog_per_worker": 10}}},
        "expect": ["published == 0"],
    }
    points = rabbitsim.size(scenario, "consumers.worker.autoscale.max", workers=1).table.points
    assert (points[-1]["settings"], points[-1]["error"]) == (
        {"consumers.worker.autoscale.max": 100_000},
        None,
    )
