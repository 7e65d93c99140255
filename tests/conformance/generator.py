"""Seeded random client programs.

A timed program acts in rounds, one every ROUND_S, each of which a real run must finish within WINDOW_S.
Every TTL ends two seconds short of a round, so even the third timer in a chain fires between rounds.
"""

from __future__ import annotations

import random
from collections.abc import Callable

import values
from player import REPLY_TO, STIRS, Json

ROUND_S = 8
WINDOW_S = 1.8
TTLS_MS = [6000, 6000, 14000]
QUORUM_EXPIRES_MS = 7500  # these expire on a five-second tick, and this keeps clear of it
BACK_UP_S = 72  # the round after a restart; no timer may be due before it


def observed(actions: list[Json]) -> list[Json]:
    """The steps of a program: after each action with asynchronous effects, it waits and looks."""
    steps = []
    for action in actions:
        steps.append(action)
        if action["op"] in STIRS | {"sleep"}:
            steps.append({"op": "deliveries"})
    return steps


def generate(seed: int, plugin: bool = False) -> list[Json]:
    """The actions of program number `seed`. With `plugin`, most of its exchanges are delayed ones."""
    return Generator(seed, plugin).program()


class Generator:
    """Each program has tastes of its own, so that a few features meet often within it."""

    def __init__(self, seed: int, plugin: bool) -> None:
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.shape = self.pick(
            ["untimed"] * (1 if plugin else 5) + ["timed"] * (8 if plugin else 4) + ["restart"]
        )
        self.ttls_ms = {"untimed": [], "timed": TTLS_MS, "restart": [BACK_UP_S * 1000 + 6000]}[self.shape]
        if plugin and self.ttls_ms:  # two lengths of delay would often end within milliseconds of each other
            self.ttls_ms = [self.pick(self.ttls_ms)]
        self.oddness = self.pick([0, 0, 0.03, 0.1, 0.35])
        self.quorum_share = self.pick([0, 0, 0.5, 1, 1])
        self.tastes: dict[str, float] = {}
        self.queues = [f"q{number}" for number in range(1, self.pick([1, 2, 2, 3, 3]) + 1)]
        self.exchanges = {
            f"e{number}": self.pick(["direct", "fanout", "topic", "headers"])
            for number in range(1, self.pick([1, 1, 2, 3]) + 1)
        }
        self.delayed = [name for name in self.exchanges if plugin and self.chance(0.8)]
        self.declared: dict[str, Json] = {}
        self.bindings: list[Json] = []
        self.consumers: list[tuple[str, str]] = []
        self.cancelled: list[tuple[str, str]] = []
        self.readers = ["b.1"]  # channels that may hold deliveries
        self.read_by: dict[str, set[str]] = {}
        self.policies: list[str] = []
        self.actions: list[Json] = []
        self.serial = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def likes(self, feature: str, share: float = 0.4) -> bool:
        """`share` of all programs use the feature, and those use it often."""
        if feature not in self.tastes:
            self.tastes[feature] = self.pick([0.4, 0.8]) if self.chance(share) else 0
        return self.chance(self.tastes[feature])

    def odd(self, scale: float = 1) -> bool:
        return self.chance(self.oddness * scale)

    def odd_entry(self, table: Json) -> Json:
        key = self.pick(list(table))
        return {key: self.pick(values.WRONG_TYPES if self.chance(0.2) else table[key])}

    def add(self, op: str, on: str = "a.1", **arguments: Json) -> Json:
        """Arguments that are False or empty tables are left to their defaults."""
        given = {key: value for key, value in arguments.items() if value is not False and value != {}}
        self.actions.append({"op": op, **({} if on == "a.1" else {"on": on}), **given})
        return self.actions[-1]

    def program(self) -> list[Json]:
        moves = self.moves()
        for name in self.exchanges:
            self.declare_exchange(name)
        if self.likes("policies", 0.3):
            self.set_policy()
        if self.shape != "untimed":
            self.add("sleep", until=0)
        for name in self.queues:
            self.declare_queue(name)
        for _ in range(self.random.randint(1, 4)):
            self.bind()
        if self.likes("confirms", 0.7):
            self.add("confirm_delivery")
        for _ in range(self.pick([1, 4, 6])):
            self.publish()
        if self.shape == "untimed":
            self.act(moves, 45)
        elif self.shape == "timed":
            for number in range(1, 4):
                self.act(moves, 9 if number == 1 else 14)
                self.add("sleep", until=number * ROUND_S)
        else:
            self.act(moves, 14)
            self.add("restart")
            self.add("sleep", until=BACK_UP_S)
            self.consumers.clear()
            self.act(moves, 12)
            self.add("sleep", until=BACK_UP_S + ROUND_S)
        self.wind_up()
        return self.actions

    def moves(self) -> dict[Callable[[], object], float]:
        optional = {
            self.consume: 3, self.cancel: 1.5, self.qos: 1, self.close: 1, self.recover: 0.7,
            self.transact: 2.5, self.set_policy: 1.2, self.clear_policy: 0.5, self.bind: 1, self.unbind: 0.7,
            self.purge: 0.4, self.delete_queue: 0.5, self.delete_exchange: 0.4, self.declare_queue: 1,
            self.declare_exchange: 0.5, self.reply: 1, self.fail: 0.7,
        }  # fmt: skip
        moves = {self.publish: 8, self.get: self.pick([1, 4]), self.settle: 5, self.count: 1}
        moves |= {move: weight for move, weight in optional.items() if self.chance(0.45)}
        moves[self.consume] = self.pick([0, 1.5, 3])
        for move in (self.declare_queue, self.declare_exchange, self.set_policy):
            moves[move] = moves.get(move, 0) + 10 * self.oddness
        return moves

    def act(self, moves: dict[Callable[[], object], float], count: int) -> None:
        goal = len(self.actions) + count
        while len(self.actions) < goal:
            self.random.choices(list(moves), list(moves.values()))[0]()

    def wind_up(self) -> None:
        for name in self.queues:
            self.add("count", queue=name)
        if self.chance(0.7):
            self.close_readers()
        for name in self.queues:
            self.add("drain", queue=name)

    # Names

    def queue(self, declaring: bool = False) -> str:
        odd_names = values.ODD_NAMES if declaring else values.ODD_NAMES + values.BROKEN_NAMES
        return self.pick(odd_names) if self.odd(0.2) else self.pick(self.queues)

    def exchange(self) -> str:
        if self.odd(0.3):
            return self.pick([*values.ODD_NAMES, *values.BROKEN_NAMES, "amq.rabbitmq.trace"])
        return self.pick(list(values.STANDARD_EXCHANGES if self.chance(0.05) else self.exchanges))

    def routing_key(self) -> str:
        return self.pick(values.ODD_ROUTING_KEYS if self.likes("odd keys", 0.15) else values.ROUTING_KEYS)

    def reader(self, queue: str) -> str:
        """Mostly one queue to a channel, since deliveries from two queues race for its tags."""
        connection = "a" if self.declared.get(queue, {}).get("exclusive") and self.chance(0.9) else "b"
        number = self.queues.index(queue) + 2 if queue in self.queues and self.chance(0.93) else 2
        self.readers.append(f"{connection}.{number + self.pick([0, 0, 10])}")
        self.read_by.setdefault(queue, set()).add(self.readers[-1])
        return self.readers[-1]

    def recent_reader(self) -> str:
        return self.pick(self.readers[-3:] if self.chance(0.7) else self.readers)

    # Topology

    def limits(self, quorum: bool) -> Json:
        """Settings that a policy and a queue's arguments share."""
        chosen: Json = {}
        if self.likes("dead letters", 0.85):
            chosen["dead-letter-exchange"] = self.pick(["", "", *self.exchanges])
            if self.chance(0.8 if chosen["dead-letter-exchange"] == "" else 0.4):
                chosen["dead-letter-routing-key"] = self.pick([*self.queues, *self.queues, "a"])
            if quorum and self.likes("at least once"):
                chosen |= {"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}
        if self.likes("queue ttl", 0.6 if self.ttls_ms else 0.15):
            chosen["message-ttl"] = self.pick([*self.ttls_ms * 3, 0, values.HOUR_MS])
        if self.likes("length"):
            chosen["max-length"] = self.pick([0, 1, 2, 2, 3, 5])
        if self.likes("bytes", 0.2):
            chosen["max-length-bytes"] = self.pick([0, 3, 8, 12, 30])
        if self.likes("overflow"):
            chosen["overflow"] = self.pick(["drop-head", "reject-publish", "reject-publish-dlx"])
        if self.shape == "timed" and self.quorum_share in (0, 1) and self.likes("expires", 0.3):
            chosen["expires"] = QUORUM_EXPIRES_MS if quorum else self.pick(self.ttls_ms)
        if quorum and self.likes("delivery limit", 0.6):
            chosen["delivery-limit"] = self.pick([-1, 0, 1, 1, 2])
        return chosen

    def declare_queue(self, name: str | None = None) -> None:
        again = name is None
        name = self.queue(declaring=True) if name is None else name
        if name in self.declared and self.chance(0.8):
            spec = dict(self.declared[name])
        else:
            quorum = self.chance(self.quorum_share)
            arguments = {f"x-{key}": value for key, value in self.limits(quorum).items()}
            if quorum or self.chance(0.1):
                arguments["x-queue-type"] = "quorum" if quorum else "classic"
            if not quorum and self.likes("priorities"):
                arguments["x-max-priority"] = self.pick([1, 2, 5, 10])
            if self.likes("single active", 0.25):
                arguments["x-single-active-consumer"] = True
            free = not quorum or self.odd(0.3)
            spec = {
                "durable": not (free and self.likes("transient", 0.2)),
                "exclusive": free and self.likes("exclusive", 0.1),
                "auto_delete": free and self.likes("auto-delete", 0.2),
                "arguments": arguments,
            }
            self.declared.setdefault(name, spec)
        if self.odd(2 if again else 0.5):
            spec = spec | {"arguments": spec["arguments"] | self.odd_entry(values.ODD_QUEUE_ARGUMENTS)}
            if again and self.chance(0.7):
                self.serial += 1
                name = self.pick([f"odd{self.serial}"] * 5 + [""])
        elif again and self.odd():
            flag = self.pick(["durable", "exclusive", "auto_delete"])
            spec[flag] = not spec[flag]
        self.add("queue_declare", self.pick(["a.1", "b.1"]) if again else "a.1", queue=name, **spec)
        if name == "" and "amq.gen-1" not in self.queues:
            self.queues.append("amq.gen-1")

    def declare_exchange(self, name: str | None = None) -> None:
        name = self.exchange() if name is None else name
        kind = (values.STANDARD_EXCHANGES | self.exchanges).get(name, "direct")
        arguments = {"alternate-exchange": self.exchange()} if self.likes("alternate", 0.25) else {}
        if self.odd(0.5):
            arguments = self.odd_entry({"alternate-exchange": ["", "missing", 1], "x-unknown": [1]})
        if name in self.delayed:
            inner = self.pick(values.ODD_DELAYED_TYPES) if self.odd(0.3) else kind
            kind, arguments = "x-delayed-message", arguments | {"x-delayed-type": inner}
        self.add(
            "exchange_declare",
            exchange=name,
            exchange_type=self.pick(["topic", "Direct", "", "x-other"]) if self.odd(0.3) else kind,
            passive=self.odd(0.3),
            durable=not self.likes("transient exchanges", 0.3),
            auto_delete=self.likes("auto-delete exchanges", 0.15),
            internal=self.likes("internal", 0.05),
            arguments=arguments,
        )

    def matched_headers(self) -> Json:
        names = self.random.sample(["h", "i", "x-h"], self.pick([0, 1, 1, 2]))
        return {
            name: self.pick(values.HEADER_VALUES if self.likes("odd headers") else [1, 2]) for name in names
        }

    def bind(self) -> None:
        source = self.exchange()
        kind = (values.STANDARD_EXCHANGES | self.exchanges).get(source)
        key = self.pick(values.PATTERNS) if kind == "topic" else self.routing_key()
        arguments = self.matched_headers() if kind == "headers" or self.chance(0.1) else {}
        if kind == "headers" and self.chance(0.7):
            arguments["x-match"] = self.pick(["all", "any", "all-with-x", "any-with-x"])
            if self.chance(0.3):
                arguments |= self.pick([{"x-first-death-reason": "rejected"}, {"x-last-death-queue": "q1"}])
        if self.odd(0.5):
            arguments |= self.odd_entry({"x-match": ["ALL", "none", 1]})
        if self.likes("exchange bindings", 0.25):
            op, ends = "exchange_bind", {"destination": self.exchange(), "source": source}
        else:
            op, ends = "queue_bind", {"queue": self.queue(), "exchange": source}
        self.bindings.append(self.add(op, **ends, routing_key=key, arguments=arguments))

    def unbind(self) -> None:
        binding = self.pick(self.bindings)
        changed = self.pick([{"routing_key": "other"}, {"arguments": {"h": 1}}]) if self.chance(0.2) else {}
        self.actions.append(binding | {"op": binding["op"].replace("bind", "unbind")} | changed)

    def purge(self) -> None:
        self.add("queue_purge", self.pick(["a.1", "b.1"]), queue=self.queue())

    def delete_queue(self) -> None:
        name = self.queue()
        self.add("queue_delete", queue=name, if_unused=self.chance(0.2), if_empty=self.chance(0.2))
        if self.chance(0.5):
            self.settle()
        if self.chance(0.8):
            # A channel that read from the old queue would mix up the two: see docs/fidelity.md.
            for on in sorted(self.read_by.pop(name, [])):
                self.add("close", on)
            self.declare_queue(name.strip().replace("\r", ""))

    def delete_exchange(self) -> None:
        name = self.exchange()
        self.add("exchange_delete", exchange=name, if_unused=self.chance(0.3))
        if self.chance(0.7):
            self.declare_exchange(name)

    def set_policy(self) -> None:
        definition = self.limits(self.chance(self.quorum_share))
        if not definition or self.chance(0.15):
            definition["alternate-exchange"] = self.pick(list(self.exchanges))
        if self.odd(2):
            key = self.pick(list(values.ODD_POLICY_KEYS))
            definition[key] = self.pick([*values.ODD_POLICY_KEYS[key] * 4, "1", True, 1.5])
            if definition.get("queue-master-locator") == 1.5:  # sends 3.13 into an endless loop
                definition["queue-master-locator"] = 1
        rank = self.pick([-1, 0, 1])  # between equal priorities RabbitMQ's choice is unspecified
        kinds = ["all"] * 5 + ["queues", "exchanges", "classic_queues", "quorum_queues", "streams"]
        self.policies.append(f"p{rank + 1}")
        self.add(
            "set_policy",
            name=self.policies[-1],
            pattern="(" if self.odd(0.1) else self.pick([".*", "^q", "1$", "[12]", "^q2$", "(?i)^Q1"]),
            definition=definition,
            priority=rank,
            apply_to="other" if self.odd(0.1) else self.pick(kinds),
        )

    def clear_policy(self) -> None:
        if self.policies:
            self.add("clear_policy", name=self.policies.pop())

    # Publishing

    def headers(self) -> Json:
        headers = self.matched_headers() if "headers" in self.exchanges.values() else {}
        for name in ("CC", "BCC"):
            if self.likes(name, 0.15):
                keys = [self.pick([*self.queues, "a", "b", 1]) for _ in range(self.pick([0, 1, 1, 2]))]
                headers[name] = self.pick(values.WRONG_TYPES) if self.odd(0.5) else keys
        if self.delayed and self.chance(0.7):
            headers["x-delay"] = self.pick(
                values.ODD_DELAYS if self.odd() else self.ttls_ms or [values.HOUR_MS]
            )
        if self.likes("forged", 0.15):
            name = self.pick(["x-death"] * 5 + list(values.BROKER_HEADERS))
            headers[name] = self.pick(values.BROKER_HEADERS[name])
        return headers

    def publish(self, on: str = "a.1", **properties: Json) -> None:
        self.serial += 1
        if self.likes("priorities"):
            properties["priority"] = self.pick(values.PRIORITIES)
        if self.likes("expiration", 0.7 if self.ttls_ms else 0.15):
            properties["expiration"] = str(self.pick([*self.ttls_ms * 3, 0, values.HOUR_MS]))
        if self.odd(0.4):
            properties["expiration"] = self.pick(values.ODD_EXPIRATIONS)
        if self.chance(0.7 if self.shape == "restart" else 0.15):
            properties["delivery_mode"] = self.pick([0, 3]) if self.odd() else self.pick([1, 2, 2, 2])
        if self.odd(0.2):
            properties["user_id"] = self.pick(["guest", "other", ""])
        if headers := self.headers():
            properties["headers"] = headers
        direct = self.chance(0.25) if self.delayed else not self.likes("exchanges", 0.7)
        if on == "a.1" and self.likes("many publishers", 0.25):
            on = self.recent_reader()
        self.add(
            "basic_publish",
            on,
            exchange="" if direct else self.exchange(),
            routing_key=self.queue() if direct else self.routing_key(),
            body="" if self.chance(0.02) else f"m{self.serial}" + "." * self.pick([0, 0, 0, 2, 9]),
            properties=properties,
            mandatory=self.likes("mandatory"),
            echo=self.likes("echo", 0.25) and self.recent_reader(),
        )

    def reply(self) -> None:
        """Direct reply-to: ask through a queue, read the question and answer it."""
        pseudo_queue, address = REPLY_TO[:-1], f"{REPLY_TO}{self.pick([1, 1, 1, 2])}"
        if ("c.1", "replies") not in self.consumers or self.odd():
            tag = "replies" if ("c.1", "replies") not in self.consumers else f"replies{len(self.actions)}"
            self.consumers.append(("c.1", tag))
            self.add("basic_consume", "c.1", queue=pseudo_queue, consumer_tag=tag, auto_ack=not self.odd())
            self.publish("c.1", reply_to=pseudo_queue)
            self.get()
        elif self.chance(0.3):
            self.publish(self.pick(["c.1", "c.1", "a.1"]), reply_to=pseudo_queue)
        elif self.chance(0.2):
            self.add("count", queue=self.pick([address, pseudo_queue]))
        else:
            mandatory = self.chance(0.5)
            self.add("basic_publish", exchange="", routing_key=address, body="answer", mandatory=mandatory)

    def transact(self) -> None:
        on = self.pick(["a.1", self.recent_reader()])
        if self.chance(0.9):
            self.add("tx_select", on)
        for _ in range(self.pick([0, 1, 2, 3])):
            (self.publish if on == "a.1" or self.chance(0.3) else self.settle)(on)
        self.add(self.pick(["tx_commit"] * 6 + ["tx_rollback"] * 3 + ["confirm_delivery"]), on)
        if self.chance(0.6):
            self.add("close", on)

    # Consuming

    def count(self) -> None:
        self.add("count", self.pick(["a.1", "a.1", "b.1"]), queue=self.queue(declaring=True))

    def get(self) -> None:
        name = self.queue()
        self.add("basic_get", self.reader(name), queue=name, auto_ack=self.chance(0.15))
        if self.chance(0.45):
            self.settle(self.readers[-1])

    def consume(self) -> None:
        name = self.queue()
        on, tag = self.reader(name), f"c{len(self.actions):02}"
        if self.cancelled and self.likes("old tags"):
            on, tag = self.cancelled.pop()
        if self.likes("prefetch", 0.9):
            self.add("basic_qos", on, prefetch_count=self.pick([1, 1, 2, 3]))
        arguments = {"x-priority": self.pick([-1, 0, 1, 5])} if self.likes("consumer priority", 0.3) else {}
        if self.odd(0.7):
            arguments |= self.odd_entry(values.ODD_CONSUMER_ARGUMENTS)
        self.consumers.append((on, tag))
        self.add(
            "basic_consume",
            on,
            queue=name,
            consumer_tag=tag,
            auto_ack=self.likes("auto-ack", 0.2),
            exclusive=self.likes("exclusive consumers", 0.1),
            arguments=arguments,
        )

    def cancel(self) -> None:
        if self.consumers:
            on, tag = self.consumers.pop(self.random.randrange(len(self.consumers)))
            self.cancelled.append((on, tag))
            self.add("basic_cancel", on, consumer_tag=tag)

    def qos(self) -> None:
        self.add(
            "basic_qos",
            self.recent_reader(),
            prefetch_count=self.pick([0, 1, 2, 3, 65535]),
            prefetch_size=self.odd(0.5) and 1,
            global_qos=self.likes("global prefetch", 0.6),
        )

    def settle(self, on: str | None = None) -> None:
        if on is None and self.consumers and self.chance(0.7):
            on = self.pick(self.consumers)[0]
        elif on is None and self.chance(0.5):
            return self.get()
        op = self.pick(["basic_ack", "basic_nack", "basic_nack", "basic_reject", "basic_reject"])
        tag = self.pick([0, 0, 1, 2, 99]) if self.odd() else self.pick(["oldest", "newest"])
        multiple = op != "basic_reject" and self.likes("multiple", 0.6)
        action = self.add(op, on or self.recent_reader(), delivery_tag=tag, multiple=multiple)
        if op != "basic_ack":
            action["requeue"] = self.chance(0.5)

    def recover(self) -> None:
        self.add("basic_recover", self.recent_reader(), requeue=not self.odd())

    def close(self) -> None:
        if self.chance(0.1):
            self.close_readers()
        else:
            self.add("close", self.pick([self.recent_reader()] * 5 + ["a", "a.1"]))

    def close_readers(self) -> None:
        """One by one: channels that close together race for each other's messages."""
        for on in [*sorted(set(self.readers))[1:], "b"]:
            self.add("close", on)

    def fail(self) -> None:
        """pika cancels consumers before it closes a channel. An error closes one without that."""
        if self.odd(2):
            self.add("flow", self.recent_reader())["active"] = self.chance(0.5)
        else:
            self.add("count", self.recent_reader(), queue="missing")
