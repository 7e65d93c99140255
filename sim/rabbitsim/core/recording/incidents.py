"""The kinds of harm that the broker notices as it works. The checks in `findings` turn them into findings.

Beside each kind are its subject, its `detail`, and the figures of `Incident` that it sets.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.messages.envelope import Envelope, Table
from rabbitsim.core.messages.message import UNSET

UNROUTABLE: Final = "unroutable"  # exchange; the routing key
OVERFLOW: Final = "overflow"  # queue; its overflow setting
QUEUE_EXPIRED: Final = "queue-expired-with-messages"  # queue; its type; renewed_us
LOST_ON_RESTART: Final = "lost-on-restart"  # queue; TRANSIENT_MESSAGE or TRANSIENT_QUEUE
DELIVERY_LIMIT: Final = (
    "delivery-limit"  # queue; DEFAULT_LIMIT or CHOSEN_LIMIT; duration_us of the stay, limit
)
DEAD_LETTER_CYCLE: Final = "dead-letter-cycle"  # queue; the path
DEAD_LETTER_EXCHANGE_MISSING: Final = "dead-letter-exchange-missing"  # queue; the exchange
DEAD_LETTER_UNROUTABLE: Final = "dead-letter-unroutable"  # queue; the exchange
DELAY_OVERFLOW: Final = "delay-overflow"  # exchange; duration_us of the delay
HEAD_OF_LINE: Final = "head-of-line-blocking"  # queue; duration_us past the TTL, behind
CONSUMER_TIMEOUT: Final = "consumer-timeout"  # queue; duration_us unacknowledged, timeout_us
ENDLESS_RETRY: Final = "endless-retry"  # queue; the consumer
MESSAGE_STORM: Final = "message-storm"  # queue; the queues of the loop
SERVICE_LOOP: Final = "service-loop"  # a queue in it; its consumers; limit is the length of the chain
STILL_WAITING: Final = "still-waiting"  # a scripted client; FOR_ALARM or FOR_OUTAGE; duration_us so far
PREFETCH_HELD: Final = "prefetch-held"  # queue; the consumer; duration_us that it was kept waiting, limit
WORKER_KILLED: Final = "worker-killed"  # queue; the consumer; duration_us of the grace
MEMORY_ALARM: Final = "memory-alarm"  # publisher; duration_us late
MISSED_HEARTBEATS: Final = (
    "missed-heartbeats"  # connection; IDLE, SURVIVED or none; duration_us silent, timeout_us
)
CONNECTION_LOST: Final = "connection-lost"  # connection
PROCESSED_TWICE: Final = "processed-twice"  # queue; the outage that took it back, if one did
PUBLISH_LOST: Final = "publish-lost"  # connection
FLOW_CONTROL: Final = "flow-control"  # publisher; the process that it waited for; duration_us late
PLUGIN_OVERLOADED: Final = "plugin-overloaded"  # exchange; duration_us late
QUEUE_OVERLOADED: Final = "queue-overloaded"  # queue; duration_us late
REFUSED: Final = "refused"  # queue; PUBLISHED, DEAD_LETTER, DELAYED or LIMIT_LIFTED
LIMIT_BY_CLOSE: Final = "limit-by-close"  # queue; limit, held by the channel that closed
COUNT_CARRIED: Final = "count-carried"  # queue; limit
DEAD_LETTER_STUCK: Final = "dead-letter-stuck"  # queue; the full queue
DEAD_LETTER_UNCONFIRMED: Final = "dead-letter-unconfirmed"  # queue; the delayed exchange
DEATHS_REPLACED: Final = "deaths-replaced"  # queue
DELAY_NEGATED: Final = "delay-negated"  # exchange; PUBLISHED or DEAD_LETTER; duration_us of the delay
DELAY_UNREAD: Final = "delay-unread"  # exchange
ALTERNATE_COPY: Final = "alternate-copy"  # exchange; its alternate exchange
FALSE_RETURN: Final = "false-return"  # exchange; DELAYED or DIRECT_REPLY
NOT_ROLLED_BACK: Final = "not-rolled-back"  # exchange; DELAYED or DIRECT_REPLY
FALSE_COMMIT: Final = "false-commit"  # queue; FULL or DELETED
DELIVERED_EXPIRED: Final = "delivered-expired"  # queue; duration_us past the TTL
REDELIVERED_UNSET: Final = "redelivered-unset"  # queue
BACKLOG_OVERLOOKED: Final = "backlog-overlooked"  # queue; duration_us
PRIORITY_HEADER: Final = "priority-header"  # queue; the header, as "name: value"

PUBLISHED: Final = "published"
DEAD_LETTER: Final = "dead letter"
DELAYED: Final = "delayed message"
DIRECT_REPLY: Final = "direct reply"
LIMIT_LIFTED: Final = "limit lifted"
FULL: Final = "full"
DELETED: Final = "deleted"
FOR_ALARM: Final = "a memory alarm to end"
FOR_OUTAGE: Final = "a node or a queue that was down"
TRANSIENT_MESSAGE: Final = "transient message"
TRANSIENT_QUEUE: Final = "transient queue"
IDLE: Final = "idle"
SURVIVED: Final = "survived"
DEFAULT_LIMIT: Final = "default"
CHOSEN_LIMIT: Final = "set"


_BLANK: Final = Envelope("", ("",), {}, None, b"", False)


@final
class Incident:
    """Every occurrence of one kind of harm at one object.

    The figures are those of the example: the occurrence with the longest `duration_us`, or else the first.
    """

    def __init__(self, kind: str, subject: str, detail: str = "", vhost: str = "/") -> None:
        self.vhost: Final = vhost
        self.kind: Final = kind
        self.subject: Final = subject
        self.detail: Final = detail
        self.count: i64 = 0
        self.example: i64 = UNSET  # a message number
        self.envelope = _BLANK
        self.attempts: i64 = 0
        self.at_us: i64 = 0
        self.duration_us: i64 = -1
        self.behind: i64 = UNSET  # the number of the message that it waited behind
        self.renewed_us: i64 = UNSET
        self.timeout_us: i64 = UNSET
        self.limit: i64 = UNSET
        self.held: i64 = UNSET

    @property
    def exchange(self) -> str:
        return self.envelope.exchange

    @property
    def routing_key(self) -> str:
        return self.envelope.address_of(self.example)[0]

    @property
    def headers(self) -> Table | None:
        return self.envelope.address_of(self.example)[1]
