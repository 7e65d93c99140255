"""What a message says and where it is addressed. Copies, and scripted messages that are alike, share one."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Final, final

from mypy_extensions import i64, mypyc_attr

from rabbitsim.core.errors import PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.fields import Long

Table = dict[str, Any]
Keys = tuple[str, ...]
OwnAddress = Callable[[int, str], tuple[str, Table]]

# Why a message was dead-lettered, as indexes into REASONS.
EXPIRED: Final = 0
REJECTED: Final = 1
MAXLEN: Final = 2
DELIVERY_LIMIT: Final = 3
REASONS: Final = ["expired", "rejected", "maxlen", "delivery_limit"]
REASON_COUNT: Final = DELIVERY_LIMIT + 1


@final
@mypyc_attr(acyclic=True)
class Death:
    """One entry of `x-death`."""

    def __init__(
        self, queue: str, reason: i64, exchange: str, routing_keys: list[str], time_s: i64, expiration_ms: i64
    ) -> None:
        self.queue: Final = queue
        self.reason: Final = reason
        self.exchange: Final = exchange
        self.routing_keys: Final = routing_keys
        self.time_s: Final = time_s
        self.expiration_ms: Final = expiration_ms  # -1 if it had none
        self.count: i64 = 1

    def again(self) -> Death:
        death = Death(
            self.queue, self.reason, self.exchange, self.routing_keys, self.time_s, self.expiration_ms
        )
        death.count = self.count + 1
        return death

    def table(self) -> Table:
        table: Table = {
            "count": Long(self.count),
            "reason": REASONS[self.reason],
            "queue": self.queue,
            "time": datetime.fromtimestamp(int(self.time_s), UTC),
            "exchange": self.exchange,
            "routing-keys": list(self.routing_keys),
        }
        if self.expiration_ms >= 0:
            table["original-expiration"] = str(self.expiration_ms)
        return table

    def summarise(self, headers: Table, prefix: str) -> None:
        headers[prefix + "exchange"] = self.exchange
        headers[prefix + "queue"] = self.queue
        headers[prefix + "reason"] = REASONS[self.reason]


NO_DEATHS: Final[list[Death]] = []
NO_KEYS: Final[Keys] = ()
PRIORITY_HEADERS: Final = ["priority", "Priority", "x-priority", "x-max-priority"]
PRIORITY_TEXTS: Final = {str(priority) for priority in range(256)}


@final
class StandIn:
    """The routing key and headers of an envelope that stands for others, which no binding can tell from it.

    `own` gives those of a message, from its number and the key that stands in. It must not refer to the broker.
    """

    def __init__(self, keys: Keys, headers: Table, own: OwnAddress) -> None:
        self.keys: Final = keys
        self.headers: Final = headers
        self.own: Final = own


@final
@mypyc_attr(acyclic=True)  # clients' messages have one each, which the cycle collector need not walk
class Envelope:
    """Immutable apart from its caches: a change of address or headers makes a successor.

    The collector skips a tuple of texts, and a table that holds no other. So the headers are kept apart.
    """

    def __init__(
        self, exchange: str, keys: Keys, plain: Table, own_headers: Table | None, body: bytes, shared: bool
    ) -> None:
        self.exchange: Final = exchange
        self.routing_key: Final = keys[0]
        self.keys: Final = keys  # the routing key, then CC and BCC
        self.blind_keys = NO_KEYS
        self.plain: Final = plain  # every property but the headers
        self.own_headers: Final = own_headers  # the publisher's
        self.body: Final = body
        self.persistent: Final[bool] = plain.get("delivery_mode") == 2
        self.deaths = NO_DEATHS  # latest first
        self.has_died = False  # otherwise any deaths came in the publisher's own header
        self.first_death: Death | None = None
        self.exchange_at_death = ""
        self.keys_at_death = NO_KEYS
        self.just_died = False  # on its way from a queue, so that cycles are cut
        # Caching pays only when many messages share the envelope. Routes are kept as indexes into the router's
        # list: a reference would make a cycle through messages, which the collector does not see.
        self.shared = shared
        self.route_epoch: i64 = -1
        self.route_now: i64 = -1
        self.route_delayed: i64 = -1
        self._last_cause: i64 = -1
        self._last_successor: Envelope | None = None
        self._successors: dict[int, Envelope] | None = None
        self._priority_header: str | None = None
        self.stand_in: StandIn | None = None

    def properties(self, headers: Table | None = None) -> Table:
        """All of them, with the publisher's headers unless others are given."""
        if headers is None and self.own_headers is None:
            return self.plain
        properties = self.plain.copy()
        properties["headers"] = self.own_headers if headers is None else headers
        return properties

    def touch(self) -> i64:
        """Read from the objects that only this envelope has, which a long wait has put out of the cache."""
        if self.shared:
            return 0
        headers = self.own_headers
        return len(self.body) + i64(headers is not None and "x-delay" in headers)

    def stand_for(self, own: OwnAddress) -> None:
        self.stand_in = StandIn(self.keys, self.own_headers or {}, own)

    def inherit_stand_in(self, earlier: Envelope) -> None:
        self.stand_in = earlier.stand_in

    def address_of(self, number: int) -> tuple[str, Table | None]:
        """The routing key and the publisher's headers of one of its messages, for people to read."""
        stand_in, headers = self.stand_in, self.own_headers
        if stand_in is None or headers is None:
            return self.routing_key, headers
        key, own = stand_in.own(number, stand_in.keys[0])
        kept = {
            name: own[name] for name in own if name in headers and headers[name] is stand_in.headers[name]
        }
        return key if self.keys is stand_in.keys else self.routing_key, {**headers, **kept}

    def priority_header(self) -> str:
        """A header that looks like a priority, as "name: value", or nothing. No broker reads one."""
        found = self._priority_header
        if found is None:
            found = ""
            headers = self.own_headers
            for name in PRIORITY_HEADERS:
                if headers and name in headers and str(headers[name]) in PRIORITY_TEXTS:
                    found = f"{name}: {headers[name]}"
            self._priority_header = found
        return found

    def known_successor(self, cause: i64) -> Envelope | None:
        if cause == self._last_cause:
            return self._last_successor
        return None if self._successors is None else self._successors.get(cause)

    def remember(self, cause: i64, successor: Envelope) -> None:
        if not self.shared:
            return
        # The table is cleared last, so it lets go of a successor. A long chain is then freed without recursion.
        if self._successors is None:
            self._successors = {}
        self._successors[cause] = successor
        self._last_cause = cause
        self._last_successor = successor

    def _successor(self, exchange: str, keys: Keys, plain: Table, own_headers: Table | None) -> Envelope:
        successor = Envelope(exchange, keys, plain, own_headers, self.body, self.shared)
        successor.blind_keys = self.blind_keys
        successor.stand_in = self.stand_in
        successor.deaths = self.deaths
        successor.has_died = self.has_died
        successor.first_death = self.first_death
        successor.exchange_at_death = self.exchange_at_death
        successor.keys_at_death = self.keys_at_death
        return successor

    def without_body(self) -> Envelope:
        return (
            Envelope(self.exchange, self.keys, self.plain, self.own_headers, b"", False)
            if self.body
            else self
        )

    def released(self, delay_ms: i64) -> Envelope:
        """As the delay plugin sends it on: with `x-delay` negated."""
        headers = self.own_headers
        if headers is not None and "x-delay" in headers:
            headers = headers.copy()
            headers["x-delay"] = Long(-delay_ms)
        return self._successor(self.exchange, self.keys, self.plain, headers)

    def dead(
        self, queue: str, reason: i64, exchange: str, key: str | None, time_s: i64, expiration_ms: i64
    ) -> Envelope:
        """As a dead letter on its way to `exchange`."""
        visible_keys = list(self.keys)
        for blind in self.blind_keys:
            if blind in visible_keys:
                visible_keys.remove(blind)
        deaths = [Death(queue, reason, self.exchange, visible_keys, time_s, expiration_ms)]
        for earlier in self.deaths:
            if earlier.queue == queue and earlier.reason == reason:
                deaths[0] = earlier.again()
            else:
                deaths.append(earlier)
        plain = self.plain
        if "expiration" in plain:
            plain = plain.copy()
            del plain["expiration"]
        successor = self._successor(exchange, self.keys if key is None else (key,), plain, self.own_headers)
        successor.deaths = deaths
        successor.has_died = successor.just_died = True
        successor.exchange_at_death = self.exchange
        successor.keys_at_death = self.keys
        if self.deaths is NO_DEATHS:
            successor.first_death = deaths[0]
        return successor

    def readdressed(self, exchange: str, key: str | None) -> Envelope:
        """A dead letter that is still with its queue follows a change of policy."""
        keys: Keys = self.keys_at_death if key is None else (key,)
        if exchange == self.exchange and (keys is self.keys or keys == self.keys):
            return self
        successor = self._successor(exchange, keys, self.plain, self.own_headers)
        successor.just_died = True
        return successor

    def would_cycle(self, queue: str) -> bool:
        """Whether it died in `queue` and no client has rejected it there or since."""
        for death in self.deaths:
            if death.reason == REJECTED:
                return False
            if death.queue == queue:
                return True
        return False

    def headers(self) -> Table:
        """A new table of the publisher's headers and the broker's record of deaths."""
        headers: Table = dict(self.own_headers or {})
        if self.has_died:
            headers["x-death"] = [death.table() for death in self.deaths]
            self.deaths[0].summarise(headers, "x-last-death-")
            headers["x-last-death-exchange"] = self.exchange_at_death  # a repeated entry keeps its first
        if self.first_death is not None:
            self.first_death.summarise(headers, "x-first-death-")
        return headers


def address(
    exchange: str, keys: Keys, plain: Table, headers: Table | None, body: bytes, shared: bool
) -> Envelope:
    """The envelope of a publish, with the routing keys of its CC and BCC headers after its own."""
    if not headers or ("CC" not in headers and "BCC" not in headers):
        return Envelope(exchange, keys, plain, headers, body, shared)
    copied_keys, blind_keys = _listed_keys(headers, "CC"), _listed_keys(headers, "BCC")
    visible = {name: value for name, value in headers.items() if name != "BCC"}
    envelope = Envelope(exchange, (*keys, *copied_keys, *blind_keys), plain, visible, body, shared)
    envelope.blind_keys = blind_keys
    return envelope


def _listed_keys(headers: Table, name: str) -> Keys:
    keys = headers.get(name, [])
    if not isinstance(keys, list):
        raise AmqpError(
            PRECONDITION_FAILED, f"invalid message: the {name} header must be an array of routing keys"
        )
    return tuple(key for key in keys if isinstance(key, str))
