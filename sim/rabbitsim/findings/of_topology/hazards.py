"""Settings of single queues and exchanges that lose messages, or mean something else in another version."""

from collections.abc import Iterator

from rabbitsim.core import (
    HIGH_AND_NORMAL,
    NEVER,
    NO_PRIORITIES,
    QUORUM,
    REJECT_PUBLISH_DLX,
    STRICT_PRIORITIES,
    VERSIONS,
    ExchangeView,
    QueueView,
    VirtualHost,
    text_of,
)
from rabbitsim.errors import shown
from rabbitsim.findings import Code, Finding, Severity
from rabbitsim.topology.entries import ARGUMENTS, misspelling_of
from rabbitsim.topology.routes import is_wait_queue
from rabbitsim.wording import counted, listed, span

# A code, a severity, what follows the object's name in the evidence, and a remedy.
_Hazard = tuple[Code, Severity, str, str]

_QUORUM_PRIORITIES = {
    NO_PRIORITIES: "ignore priorities",
    HIGH_AND_NORMAL: "know two priorities, 0 to 4 and above 4, and deliver two high messages for each "
    "normal one",
    STRICT_PRIORITIES: "order strictly by priority from 0 to 31, so low priorities can starve, and a "
    "message without one counts as 4",
}


def hazard_findings(vhost: VirtualHost, queues: list[QueueView]) -> Iterator[Finding]:
    for exchange in vhost.exchanges.values():
        yield from _findings("Exchange", exchange.name, _of_exchange(vhost, exchange))
    for queue in queues:
        yield from _findings("Queue", queue.name, _of_queue(vhost, queue))
    if quorum := [queue.name for queue in queues if queue.type == QUORUM and not is_wait_queue(queue)]:
        yield Finding(
            code=Code.PRIORITY_BY_VERSION,
            severity="info",
            object=quorum[0],
            count=len(quorum),
            evidence=f"On RabbitMQ {vhost.rules.version} quorum queues ({listed(quorum)}) "
            f"{_QUORUM_PRIORITIES[vhost.rules.quorum_priorities]}. This differs between {', '.join(VERSIONS)}.",
            remedy="If publishers set priorities, run a scenario on the version that you have and on this one. "
            "A classic queue with `x-max-priority` keeps the same order on all versions.",
            details={"objects": quorum},
        )


def _findings(kind: str, name: str, hazards: Iterator[_Hazard]) -> Iterator[Finding]:
    for code, severity, text, remedy in hazards:
        evidence = f"{kind} {shown(name)} {text}."
        yield Finding(code=code, severity=severity, object=name, evidence=evidence, remedy=remedy)


def _of_exchange(vhost: VirtualHost, exchange: ExchangeView) -> Iterator[_Hazard]:
    if exchange.delays:
        yield (
            Code.DELAY_PLUGIN,
            "info",
            "needs the delayed-message plugin, which does not run on RabbitMQ 4.3",
            "`rabbitsim compare` tries the replacements on your traffic.",
        )
    if exchange.delays and exchange.alternate in vhost.exchanges:
        yield (
            Code.LOOKS_UNROUTABLE,
            "warning",
            f"sends a copy of every delayed message to its alternate exchange {shown(exchange.alternate)} at once: the "
            "plugin routes a message only when its delay ends",
            "Take the alternate exchange off the delayed one. Put it on an ordinary exchange behind that.",
        )
    if not exchange.durable and not vhost.rules.transient_exchanges_survive:
        text = f"is not durable: on RabbitMQ {vhost.rules.version} a restart deletes it, with its bindings"
        yield Code.LOST_ON_RESTART, "warning", text, "Make it durable."
    if exchange.alternate is not None and exchange.alternate not in vhost.exchanges:
        yield (
            Code.UNROUTABLE,
            "warning",
            f"sends what it cannot route to {shown(exchange.alternate)}, which is missing, so that is dropped",
            "Declare the alternate exchange and bind a queue to it.",
        )


def _of_queue(vhost: VirtualHost, queue: QueueView) -> Iterator[_Hazard]:
    settings = queue.settings
    if not queue.declared.durable:
        yield Code.LOST_ON_RESTART, "warning", "is not durable: a restart deletes it", "Make it durable."
    elif queue.declared.auto_delete:
        text = "is durable and auto-delete: a restart closes its consumers, and that deletes it"
        yield (
            Code.LOST_ON_RESTART,
            "warning",
            text,
            "Take `auto_delete` off, and set `expires` if it should go when unused.",
        )
    if settings.ttl_us != NEVER and settings.expires_us != NEVER:
        yield from _of_lease(queue)
    if settings.dead_letter_exchange is None and (settings.ttl_us != NEVER or settings.limited):
        causes = [f"is {span(settings.ttl_us)} old"] if settings.ttl_us != NEVER else []
        causes += ["is the oldest when the queue is full"] if settings.limited and settings.drops_head else []
        if causes:
            text = f"has no dead-letter exchange, and drops a message that {' or '.join(causes)}"
            yield Code.NO_DEAD_LETTER_EXCHANGE, "info", text, "Add one if such messages matter."
    if queue.type == QUORUM:
        yield from _of_delivery_limit(vhost, queue)
        yield from _of_fallbacks(vhost, queue)
    else:
        yield from _of_classic(vhost, queue)


def _of_classic(vhost: VirtualHost, queue: QueueView) -> Iterator[_Hazard]:
    if queue.top_level > 0 and queue.settings.limited and queue.settings.drops_head:
        text = "has priorities and drops from its head when full, where the messages of highest priority are"
        yield Code.PRIORITY_INEFFECTIVE, "info", text, "Set `overflow` to reject-publish."
    if queue.top_level > 0 and is_wait_queue(queue):
        text = "has priorities, and only its head can expire: a message waits for every later one of higher priority"
        yield Code.HEAD_OF_LINE_BLOCKING, "warning", text, "Take `x-max-priority` off the wait queue."
    if (
        queue.declared.arguments.get("x-single-active-consumer") is True
        and not vhost.rules.cancel_wakes_queue
    ):
        text = f"has a single active consumer. If it cancels, {vhost.rules.version} gives the next no backlog"
        remedy = "Have a consumer close its channel when it cancels, or use a quorum queue or RabbitMQ 4."
        yield Code.BACKLOG_NOT_HANDED_OVER, "info", text, remedy


def _of_lease(queue: QueueView) -> Iterator[_Hazard]:
    settings = queue.settings
    dead_letters = settings.dead_letter_exchange is not None
    text = f"is deleted when unused for {span(settings.expires_us)} (`expires`)"
    ttl = span(settings.ttl_us)
    if settings.expires_us <= settings.ttl_us:
        yield (
            Code.QUEUE_EXPIRED_WITH_MESSAGES,
            "error" if dead_letters else "warning",
            f"{text}, before its messages reach their TTL of {ttl}. What it holds then is lost, not dead-lettered",
            "Remove `expires`, or make it much longer than the TTL.",
        )
    elif dead_letters:
        quorum = queue.type == QUORUM
        renewal = (
            "Neither publishing nor redeclaring counts as use"
            if quorum
            else "Publishing does not count as use"
        )
        yield (
            Code.QUEUE_EXPIRED_WITH_MESSAGES,
            "warning" if quorum else "info",
            f"{text}. {renewal}, so without a consumer the messages of the last {ttl} are lost",
            "Remove `expires`."
            if quorum
            else "Remove `expires`, or redeclare the queue before each publish.",
        )


def _of_delivery_limit(vhost: VirtualHost, queue: QueueView) -> Iterator[_Hazard]:
    settings, rules = queue.settings, vhost.rules
    # 3.13 cannot lift the limit, so a million is how to say "none" to every version.
    if settings.delivery_limit >= 1_000_000:
        return
    # Nothing is delivered from a wait queue, so a limit that nobody chose is of no interest there.
    if settings.delivery_limit_is_default and is_wait_queue(queue):
        return
    drops = settings.dead_letter_exchange is None
    limit = counted(settings.delivery_limit + 1, "delivery", "deliveries")
    if settings.delivery_limit == 0 and not rules.delivery_limit_can_be_lifted:
        text = (
            f"gives up on a message after {limit}: on RabbitMQ {rules.version} a negative limit counts as 0"
        )
        yield Code.DELIVERY_LIMIT, "warning", text, "For no limit, remove `delivery-limit`."
    elif settings.delivery_limit_is_default or drops:
        none = " (-1 for none)" if rules.delivery_limit_can_be_lifted else ""
        origin = ", a default that 3.13 did not have" if settings.delivery_limit_is_default else ""
        yield (
            Code.DELIVERY_LIMIT,
            "warning" if drops else "info",
            f"{'drops' if drops else 'dead-letters'} a message after {limit}{origin}",
            f"Choose a `delivery-limit`{none}, and give the queue a dead-letter exchange.",
        )
    if rules.counts_failures and not (settings.delivery_limit_is_default and drops):
        yield (
            Code.DELIVERY_LIMIT,
            "info" if settings.delivery_limit_is_default else "warning",
            f"has a limit of {limit}, but on RabbitMQ {rules.version} `basic.nack` does not count towards it: "
            "a message that is always nacked with requeue loops for ever",
            "Have consumers return failed messages with `basic.reject`.",
        )


def _of_fallbacks(vhost: VirtualHost, queue: QueueView) -> Iterator[_Hazard]:
    settings, arguments = queue.settings, queue.declared.arguments
    policy = vhost.policies.best(queue.name, QUORUM)
    definition = {} if policy is None else policy.definition
    if not settings.drops_head:
        return
    if text_of("x-dead-letter-strategy", arguments, definition) == "at-least-once":
        text = (
            "asks for at-least-once dead-lettering and gets at-most-once, because its overflow is drop-head"
        )
        yield Code.SETTING_IGNORED, "warning", text, "Set `overflow` to reject-publish."
    if text_of("x-overflow", arguments, definition) == REJECT_PUBLISH_DLX:
        text = f"asks for {REJECT_PUBLISH_DLX}, which quorum queues lack, and gets {settings.overflow}"
        yield Code.SETTING_IGNORED, "warning", text, "Set `overflow` to reject-publish."


def misspelt_argument_findings(vhost: VirtualHost) -> Iterator[Finding]:
    for queue in vhost.queues.values():
        for name in queue.declared.arguments:
            if name not in ARGUMENTS and (meant := misspelling_of(name, ARGUMENTS)):
                yield Finding(
                    code=Code.SETTING_IGNORED,
                    severity="warning",
                    object=queue.name,
                    evidence=f"Queue {shown(queue.name)} has the argument {shown(name)}, which a broker ignores. "
                    f"It looks like `{meant}`.",
                    remedy="Correct its spelling.",
                )


def delayed_topic_findings(vhost: VirtualHost) -> Iterator[Finding]:
    for name, exchange in vhost.exchanges.items():
        if exchange.routes_nothing:
            yield Finding(
                code=Code.UNSUPPORTED_IN_VERSION,
                severity="warning",
                object=name,
                evidence=f"On RabbitMQ {vhost.rules.version} with the default Khepri store, the delayed topic "
                f"exchange {shown(name)} routes nothing, so its messages are lost.",
                remedy="Make it a delayed fanout exchange that is bound to an ordinary topic exchange. If your "
                "broker was upgraded and still uses Mnesia, set `metadata_store` (or `--metadata-store`) to mnesia.",
            )
