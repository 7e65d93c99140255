"""The ladder of NServiceBus and Celery, which reads the delay from digits in front of the routing key.

The destination would not recognise that key. So the delivery exchange gets a copy of the destination's bindings.
Where a copy would route differently, messages instead pass through a queue that waits no time and gives them back
their key. Which of the two serves a key depends on the destination alone, so that no message gets both.
"""

from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from rabbitsim.errors import shown
from rabbitsim.scenario.scalars import LONGEST_NAME_BYTES
from rabbitsim.strategies.base import DoesNotApply, Send, refuse_extra_keys
from rabbitsim.strategies.job import Job
from rabbitsim.strategies.storage import OVERTAKING, Storage
from rabbitsim.topology import Binding, Topology
from rabbitsim.wording import listed

LEVELS = 28
# Both libraries bind `#.orders`, which `eu.orders` matches too. This matches the same keys, and no others.
ANY_DELAY = ".".join("*" * LEVELS)


class Exits(NamedTuple):
    """The ways from the delivery exchange to a destination."""

    copies: list[Binding]
    restored: list[str]
    """The routing keys that get a queue."""
    for_any_key: bool = True


class KeyLadder:
    def __init__(self, job: Job, style: str, storage: Storage) -> None:
        self._job = job
        self._style = style
        self._storage = storage
        self._alone = all(peer.exchange == job.exchange for peer in job.peers)

    @staticmethod
    def storage_for(job: Job, style: str, wanted: Storage) -> Storage:
        """The libraries know one ladder, of classic queues or of quorum queues that dead-letter at least once."""
        if existing := job.written.queues.get(_library_name(style, 0)):
            return Storage.of(existing, job.written)
        reason = OVERTAKING if job.mixed_priorities else wanted.reason
        return Storage("classic", reason) if reason else wanted

    @property
    def fits(self) -> bool:
        """Whether the library's own ladder routes every key as the destination does."""
        job = self._job
        own = job.examples.distinct_keys()
        awkward = job.has_extra_keys or job.mixed_priorities or not all(map(_is_literal, own))
        keys = (self._addressed(ANY_DELAY, job, key) for key in own)
        short = all(len(key.encode()) <= LONGEST_NAME_BYTES for key in keys)
        return short and not awkward and self._is_librarys and _exits(job).for_any_key

    def declare(self, topology: Topology) -> None:
        job, delivery = self._job, self._level(-1)
        refuse_extra_keys(job)
        topology.exchange(delivery, "topic")
        for level in range(LEVELS):
            name, below, above = self._level(level), self._level(level - 1), "*." * (LEVELS - 1 - level)
            topology.exchange(name, "topic")
            topology.queue(
                name, self._storage.arguments(below, 2**level * 1000) | {"x-overflow": "reject-publish"}
            )
            topology.bind(name, name, f"{above}1.#")
            topology.bind_exchange(name, below, f"{above}0.#")
        for key in _exits(job).restored:
            if not _is_literal(key):
                raise DoesNotApply(
                    f"its topic exchanges would take the routing key {shown(key)} as a pattern"
                )
            topology.queue(_restoring_queue(job, key), self._storage.arguments(job.exchange, 0, key))
        topology.bindings += self._deliveries(job, delivery)

    def send(self, routing_key: str, seconds: int) -> Send:
        entry = LEVELS - 1 if self._style == "celery" else seconds.bit_length() - 1
        digits = ".".join(f"{seconds:0{LEVELS}b}")
        return Send(self._level(entry), self._addressed(digits, self._job, routing_key))

    def instructions(self) -> list[str]:
        job, celery, exits = self._job, self._style == "celery", _exits(self._job)
        example = self.send(job.routing_keys[0] if job.routes else "", 5)
        lines = [
            f"Round the delay {'down' if celery else 'up'} to whole seconds, and write it as {LEVELS} binary "
            "digits, highest first, with dots between them.",
            f"The routing key is {shown(self._addressed('DIGITS', job, 'KEY'))}, where KEY is the usual one. If "
            "that is empty, leave out the dot before it too.",
            f"Publish to exchange {shown(self._level(LEVELS - 1))}"
            + ("." if celery else ", or skip the empty levels and publish to that of the highest 1."),
            f"For 5 s, that is exchange {example.exchange!r} and the key {example.routing_key!r}.",
        ]
        if exits.copies:
            lines.append(
                "Consumers see the long routing key. If they need the usual one, take `style: headers`."
            )
        if exits.for_any_key and job.exchange:
            return [
                *lines,
                f"Exchange {shown(self._level(-1))} has a copy of your bindings: always change both.",
            ]
        return [*lines, f"It delivers only these routing keys: {listed(job.routing_keys, 20)}."]

    @cached_property
    def _is_librarys(self) -> bool:
        """Its names are used only with its arguments, and not where the library has bindings that would mix in."""
        if self._style == "nservicebus" and not self._storage.at_least_once:
            return False
        job, delivery = self._job, _library_name(self._style, -1)
        existing = {binding.identity for binding in job.written.bindings if binding.source == delivery}
        return not existing or existing <= {
            binding.identity for peer in (job, *job.peers) for binding in self._deliveries(peer, delivery)
        }

    def _level(self, level: int) -> str:
        """Below level 0 is the delivery exchange."""
        if self._is_librarys:
            return _library_name(self._style, level)
        return f"delay.{self._style}.{'delivery' if level < 0 else level}"

    def _deliveries(self, job: Job, delivery: str) -> list[Binding]:
        exits = _exits(job)
        restoring = [Binding("", _restoring_queue(job, key), True, key) for key in exits.restored]
        return [
            Binding(
                delivery, each.destination, each.to_queue, self._addressed(ANY_DELAY, job, each.routing_key)
            )
            for each in (*exits.copies, *restoring)
        ]

    def _addressed(self, digits: str, job: Job, key: str) -> str:
        """On a ladder that serves several exchanges, one word says which."""
        exchange = "" if self._alone else quote(job.usual_exchange or "amq.default", "").replace(".", "%2E")
        return ".".join(filter(None, [digits, exchange, key]))


def _library_name(style: str, level: int) -> str:
    if style == "celery":
        return f"celery_delayed_{'delivery' if level < 0 else level}"
    return "nsb.v2.delay-delivery" if level < 0 else f"nsb.v2.delay-level-{level:02}"


def _restoring_queue(job: Job, key: str) -> str:
    """A retry and a publisher may use the same key of the default exchange, and must then share the queue."""
    return f"delay.{job.usual_exchange or 'default'}.to.{key}"


def _exits(job: Job) -> Exits:
    vhost, exchange = job.vhost, job.vhost.exchanges[job.exchange]
    if not job.exchange:
        bindings = [Binding("", key, True, key) for key in job.routing_keys if key in vhost.queues]
    else:
        bindings = [each for each in job.written.bindings if each.source == job.exchange]

    def needs_key(to_queue: bool, name: str) -> bool:
        """Whether anything from there on may read the routing key. What is not simulated may."""
        if name not in (vhost.queues if to_queue else vhost.exchanges):
            return name in (job.written.queues if to_queue else job.written.exchanges)
        if to_queue:
            settings = vhost.queues[name].settings
            return settings.dead_letter_exchange is not None and settings.dead_letter_key is None
        onward = [each for each in job.written.bindings if each.source == name]
        return (
            vhost.exchanges[name].routes_as in ("direct", "topic")
            or vhost.exchanges[name].alternate is not None
            or any(not each.to_queue or needs_key(True, each.destination) for each in onward)
        )

    if job.exchange and not needs_key(False, job.exchange):
        return Exits([Binding("", job.exchange, False, "#")], [])
    needed = dict.fromkeys(
        each.routing_key for each in bindings if needs_key(each.to_queue, each.destination)
    )
    if exchange.alternate is None and exchange.routes_as == "topic" and not needed:
        return Exits(bindings, [])
    if exchange.alternate is None and exchange.routes_as == "direct":
        keys = {each.routing_key for each in bindings}
        usable = {key for key in keys if _is_literal(key)}
        copies = [each for each in bindings if each.routing_key in usable and each.routing_key not in needed]
        refused = [key for key in job.examples.distinct_keys() if key in keys and key not in usable]
        return Exits(copies, [key for key in needed if key in usable] + refused, usable >= keys)
    return Exits([], job.routing_keys, for_any_key=False)


def _is_literal(key: str) -> bool:
    return not {"*", "#"} & {*key.split(".")}
