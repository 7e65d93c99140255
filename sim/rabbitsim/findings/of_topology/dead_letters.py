"""Dead letters that a topology would lose or duplicate."""

from collections.abc import Iterator, Set
from functools import cache

from rabbitsim.core import CLASSIC, NEVER, REJECT_PUBLISH, QueueView
from rabbitsim.errors import shown
from rabbitsim.findings import Code, Finding, Severity
from rabbitsim.topology.routes import Hop, Routes
from rabbitsim.units import format_duration
from rabbitsim.wording import listed

_LONGEST_PATH = 12


def dead_letter_findings(
    routes: Routes, queues: list[QueueView], left_out: Set[tuple[str, str]]
) -> Iterator[Finding]:
    senders = [queue for queue in queues if queue.settings.dead_letter_exchange is not None]
    for queue in senders:
        yield from _missing_target(routes, queue, left_out)
        yield from _through_the_plugin(routes, queue)
    yield from _full_targets(routes, senders)
    yield from _cycles(routes, [queue for queue in senders if _dies_unasked(queue)])
    for queue in senders:
        if queue.settings.ttl_us != NEVER:
            yield from _shared_retry(routes, queue)


def _missing_target(routes: Routes, queue: QueueView, left_out: Set[tuple[str, str]]) -> Iterator[Finding]:
    exchange, key = queue.settings.dead_letter_exchange or "", queue.settings.dead_letter_key
    severity: Severity = "error"
    remedy = (
        "Bind a queue to the exchange with that key, or set `dead-letter-routing-key` to one that is bound."
    )
    if exchange not in routes.vhost.exchanges and ("exchanges", exchange) in left_out:
        fault, remedy = "is left out", "Correct or replace that exchange: its own finding says what is wrong."
    elif exchange not in routes.vhost.exchanges:
        fault = "is not in the file"
        remedy = "Declare the exchange and bind a queue to it, or correct its name. "
        remedy += (
            "If it is internal and the file is from `rabbitmqctl`, export from the management API instead."
        )
    elif not routes.reach(exchange).any_queue:
        fault, remedy = "leads to no queue", "Bind a queue to the exchange."
    elif routes.reach(exchange).reads_headers:
        return  # the topology does not tell what headers messages have
    else:
        keys, exact = routes.arriving_keys(queue) if key is None else ([key], True)
        unbound = [each for each in keys if not routes.queues((exchange, each))]
        if not (unbound and exact):
            return
        fault = f"routes {listed(unbound)} to no queue"
        if key is None:
            fault += " (dead letters keep the key that they were published with)"
            # Publishers may reach it by name, and a queue with no bindings may get them from its clients.
            if len(unbound) < len(keys) or not queue.bindings or routes.queues((exchange, queue.name)):
                severity = "warning"
    yield Finding(
        code=Code.DEAD_LETTER_TARGET_MISSING,
        severity=severity,
        object=queue.name,
        evidence=f"Queue {shown(queue.name)} dead-letters to exchange {shown(exchange)}, which {fault}. "
        + (
            "They pile up in the queue."
            if queue.settings.at_least_once
            else "They are dropped without an error."
        ),
        remedy=remedy,
        details={"exchange": exchange},
    )


def _through_the_plugin(routes: Routes, queue: QueueView) -> Iterator[Finding]:
    exchange = queue.settings.dead_letter_exchange or ""
    if exchange not in routes.vhost.exchanges or not routes.reach(exchange).delays:
        return
    lead = f"Queue {shown(queue.name)} dead-letters into the delay plugin through exchange {shown(exchange)}."
    if queue.settings.at_least_once:
        yield Finding(
            code=Code.DEAD_LETTERS_STUCK,
            severity="warning",
            object=queue.name,
            evidence=f"{lead} That confirms no message with an `x-delay`, so the queue sends it again every 3 minutes.",
            remedy="Dead-letter to a wait queue with a TTL instead, or set `dead-letter-strategy` to at-most-once.",
        )
    if any(routes.leads_to(hop, queue) for hop in routes.dead_letter_hops(queue)):
        yield Finding(
            code=Code.DELAY_NEGATED,
            severity="warning",
            object=queue.name,
            evidence=f"{lead} The plugin negates `x-delay` when it releases a message, so retries come back at once, "
            "all but the first.",
            remedy="Dead-letter to a wait queue with a TTL instead, or publish each retry with a new `x-delay`.",
        )


def _full_targets(routes: Routes, senders: list[QueueView]) -> Iterator[Finding]:
    """Queues that can refuse messages which no publisher sent."""
    vhost = routes.vhost
    refusing = {
        each for each in vhost.queues.values() if each.settings.limited and not each.settings.drops_head
    }
    if not refusing:
        return
    # For each way in, and whether it is at-least-once, the first that uses it.
    ways = {
        (routes.canonical(hop), queue.settings.at_least_once): f"dead letters from {shown(queue.name)}"
        for queue in reversed(senders)
        for hop in routes.dead_letter_hops(queue)
    }
    for name, exchange in vhost.exchanges.items():
        for binding in exchange.bindings if exchange.delays else ():
            ways[routes.canonical((name, binding.key)), False] = f"delayed messages from {shown(name)}"
    fed = {
        (queue, kept): what
        for (hop, kept), what in ways.items()
        for queue in routes.queues(hop)
        if queue in refusing
    }
    for (queue, kept), what in fed.items():
        lead = f"When queue {shown(queue.name)} is full, it refuses {what}."
        if kept:
            yield Finding(
                code=Code.DEAD_LETTERS_STUCK,
                severity="info",
                object=queue.name,
                evidence=f"{lead} They are tried again only every 3 minutes, and 32 of them block all the rest.",
                remedy="Remove its length limit, or keep it well above the backlog.",
            )
        elif queue.type == CLASSIC and queue.settings.overflow == REJECT_PUBLISH:
            yield Finding(
                code=Code.QUEUE_OVERFLOW,
                severity="warning",
                object=queue.name,
                evidence=f"{lead} They are lost, and no publisher is told.",
                remedy="Set `overflow` to reject-publish-dlx and give the queue a dead-letter exchange.",
            )


def _dies_unasked(queue: QueueView) -> bool:
    settings = queue.settings
    return settings.ttl_us != NEVER or (settings.limited and settings.overflow != REJECT_PUBLISH)


def _cycles(routes: Routes, dying: list[QueueView]) -> Iterator[Finding]:
    """A depth-first search of the hops that a message makes while no consumer touches it."""
    candidates = set(dying)
    by_route: dict[Hop, list[QueueView]] = {}

    @cache
    def key_matters(exchange: str) -> bool:
        """If not, all keys share one search."""
        if exchange not in routes.vhost.exchanges or routes.reach(exchange).reads_key:
            return True
        onward = (queue.settings for queue in routes.queues((exchange, "")) if queue in candidates)
        return any(each.dead_letter_key is None and each.dead_letter_exchange != exchange for each in onward)

    def steps(hop: Hop) -> Iterator[tuple[QueueView, Hop]]:
        if (route := routes.canonical(hop)) not in by_route:
            by_route[route] = [queue for queue in routes.queues(hop) if queue in candidates]
        for queue in by_route[route]:
            key = queue.settings.dead_letter_key
            yield queue, (queue.settings.dead_letter_exchange or "", hop[1] if key is None else key)

    visited: set[Hop] = set()
    reported: set[QueueView] = set()
    for exchange, key in (hop for queue in dying for hop in routes.dead_letter_hops(queue)):
        start = exchange, key if key_matters(exchange) else ""
        if start in visited:
            continue
        visited.add(start)
        depth_of, stack = {start: 0}, [(start, steps(start))]
        path: list[QueueView] = []  # the queue between each hop on the stack and the next
        while stack:
            step = next(stack[-1][1], None)
            if step is None:
                del depth_of[stack.pop()[0]], path[-1:]
                continue
            queue, hop = step
            if hop in depth_of and queue not in reported:
                loop = [queue, *path[depth_of[hop] :]]
                reported.update(loop)
                yield _cycle(loop)
            elif hop not in visited:
                visited.add(hop)
                depth_of[hop] = len(stack)
                stack.append((hop, steps(hop)))
                path.append(queue)


def _cycle(loop: list[QueueView]) -> Finding:
    names = [queue.name for queue in loop]
    stops = [shown(name) for name in names[:_LONGEST_PATH]] + ["..."] * (len(names) > _LONGEST_PATH)
    timed = all(queue.settings.ttl_us != NEVER for queue in loop)
    lap_s = sum(int(queue.settings.ttl_us) for queue in loop) / 1e6
    when = f"after {format_duration(lap_s)}" if timed else "when it comes back to a queue that it overflowed"
    return Finding(
        code=Code.DEAD_LETTER_CYCLE,
        severity="warning",
        object=names[0],
        count=len(names),
        evidence=f"Dead letters go around {' > '.join([*stops, stops[0]])}. Unless a consumer rejects it on the "
        f"way, as none does in an outage, a message is dropped as a cycle {when}.",
        remedy="Take the TTL or length limit off the work queue, or send its dead letters to a queue that keeps them.",
        details={"objects": names},
    )


def _shared_retry(routes: Routes, wait: QueueView) -> Iterator[Finding]:
    """A wait queue that returns one subscriber's retry to all subscribers."""
    by_name = "retry" in wait.name.lower()
    for hop in routes.dead_letter_hops(wait):
        reached = routes.queues(hop)
        if len(reached) < 2:
            continue
        # It holds retries if its name says so, or if one of the first queues that it feeds rejects into it.
        feeds = any(
            routes.leads_to((exchange, queue.settings.dead_letter_key or hop[1]), wait)
            for queue in reached[:_LONGEST_PATH]
            if queue != wait and (exchange := queue.settings.dead_letter_exchange) is not None
        )
        if by_name or feeds:
            names = [queue.name for queue in reached[:_LONGEST_PATH]]
            yield Finding(
                code=Code.DUPLICATE_DELIVERY,
                severity="warning",
                object=wait.name,
                evidence=f"Retries return from {shown(wait.name)} through exchange {shown(hop[0])} with key "
                f"{shown(hop[1])}, and so reach {len(reached):,} queues ({listed(names)}), not only the one "
                "that failed.",
                remedy="Dead-letter to the default exchange, with the work queue's name as the routing key.",
            )
            return
