"""Every code that a finding can have, and what it means. A test holds docs/findings.md to these words."""

from enum import StrEnum
from typing import Self


class Topic(StrEnum):
    """A heading of the manual's page."""

    LOST = "Lost messages"
    TIMES = "Wrong times"
    REPEATS = "Repeated work"
    STALLS = "Stalls"
    UNTRUE = "Misleading answers"
    PRIORITIES = "Priorities"
    LOAD = "Load"
    TOPOLOGY = "The topology itself"


SAME = "as in `check`"


class Code(StrEnum):
    """Each has its text, its topic, when a run reports it, and when `check` does. An empty text means never."""

    topic: Topic
    in_run: str
    in_check: str

    def __new__(cls, text: str, topic: Topic, in_run: str, in_check: str = "") -> Self:
        code = str.__new__(cls, text)
        code._value_, code.topic, code.in_run, code.in_check = text, topic, in_run, in_check
        return code

    UNROUTABLE = (
        "unroutable",
        Topic.LOST,
        "no binding matched, at publishing or when a delay ended. Celery's events and control messages are ignored",
        "an alternate exchange is missing",
    )
    QUEUE_EXPIRED_WITH_MESSAGES = (
        "queue-expired-with-messages",
        Topic.LOST,
        "`x-expires` removed a queue that was not empty",
        "`expires` can delete a queue before its last messages reach their TTL. It is an error if it is no longer "
        "than the TTL of a queue that dead-letters",
    )
    DEAD_LETTER_TARGET_MISSING = (
        "dead-letter-target-missing",
        Topic.LOST,
        "a dead-letter exchange does not exist or has no route; or delayed messages expired in an unconsumed queue "
        "that has none",
        "a dead-letter exchange is missing or has no route. It is a warning if that is true for only some routing keys",
    )
    DEAD_LETTER_CYCLE = (
        "dead-letter-cycle",
        Topic.LOST,
        "a dead letter came back to a queue that it had left, with no rejection on the way",
        "TTLs or length limits form such a loop",
    )
    NO_DEAD_LETTER_EXCHANGE = (
        "no-dead-letter-exchange",
        Topic.LOST,
        "",
        "a queue drops messages at a TTL or a length limit (info)",
    )
    QUEUE_DOWN = (
        "queue-down",
        Topic.LOST,
        "a publish, a dead letter or a released message met a classic queue whose node was down, or a quorum queue "
        "with no leader",
    )
    LOST_IN_CRASH = (
        "lost-in-crash",
        Topic.LOST,
        "a node crashed before a classic queue or the delay plugin had written a message to disk",
    )
    UNSYNCED_MIRROR_PROMOTED = (
        "unsynced-mirror-promoted",
        Topic.LOST,
        "on 3.13, a mirror that lacked the older messages took over a classic queue",
    )
    NODE_NEVER_RETURNED = (
        "node-never-returned",
        Topic.LOST,
        "messages were only on a node that is down for ever, or in a quorum queue that has lost its majority for ever",
    )
    DELAYED_ON_A_DOWN_NODE = (
        "delayed-on-a-down-node",
        Topic.TIMES,
        "the delay plugin released messages late, because the node that kept them was down",
    )
    STRANDED_BY_A_CRASH = (
        "stranded-by-a-crash",
        Topic.STALLS,
        "before 4.3, a quorum queue kept the messages of a cancelled consumer whose node crashed",
    )
    REPEATED_AFTER_CRASH = (
        "repeated-after-crash",
        Topic.REPEATS,
        "a crash brought back messages whose ack, dead-lettering or release was not yet on disk",
    )
    LOST_ON_RESTART = (
        "lost-on-restart",
        Topic.LOST,
        "a message or its queue was transient, or the queue was auto-delete",
        "a queue is not durable, or is auto-delete; or on 3.13 an exchange is not durable",
    )
    PUBLISH_LOST = (
        "publish-lost",
        Topic.LOST,
        "a publisher without confirms wrote messages that the broker never took",
    )
    DELIVERY_LIMIT = (
        "delivery-limit",
        Topic.LOST,
        "a quorum queue with no dead-letter exchange dropped a message at its limit. It is a warning if it "
        "dead-lettered messages for failures that were not theirs, or not in this queue",
        "messages are dropped at a limit of under a million, the default limit of 4.x applies, or 4.3 does not "
        "count `basic.nack`",
    )
    QUEUE_OVERFLOW = (
        "queue-overflow",
        Topic.LOST,
        "a length limit dropped or refused messages, and no other queue took them",
        "a classic queue that refuses when full is fed with dead letters or delayed messages",
    )

    DELAY_OVERFLOW = (
        "delay-overflow",
        Topic.TIMES,
        "an `x-delay` was over the plugin's limit of 49.7 days, so it was routed at once",
    )
    DELAY_IGNORED = (
        "delay-ignored",
        Topic.TIMES,
        "messages started early because nothing held them, or their `x-delay` has a type that the plugin does not read",
    )
    DELAY_NEGATED = (
        "delay-negated",
        Topic.TIMES,
        "a message came back to a delayed exchange with the `x-delay` that the plugin had made negative",
        "a queue's dead letters return to it through a delayed exchange",
    )
    EXPIRED_BUT_DELIVERED = (
        "expired-but-delivered",
        Topic.TIMES,
        "a classic priority queue delivered a message after its TTL",
    )
    DELAY_TOO_SHORT = (
        "delay-too-short",
        Topic.TIMES,
        "something held them, but they started a second or more early",
    )
    DELAY_NEVER_ENDS = (
        "delay-never-ends",
        Topic.TIMES,
        "delayed messages stayed for ever in a wait queue, because nothing gave them a TTL. It needs a run with no "
        "`until`",
    )
    HEAD_OF_LINE_BLOCKING = (
        "head-of-line-blocking",
        Topic.TIMES,
        "a message stayed past its TTL in a queue that dead-letters, because it was not at the head. One that is "
        "still blocked at the end counts too",
        "a classic wait queue has priorities",
    )
    STILL_WAITING = (
        "still-waiting",
        Topic.TIMES,
        "at the end a publisher or a worker could not publish, because of a memory alarm or a node or queue that was "
        "down. The count is of the messages that it had not sent or not acknowledged",
    )
    PREFETCH_HELD = (
        "prefetch-held",
        Topic.TIMES,
        "a message was due for over a second while a worker was idle, with its prefetch used up by messages that "
        "it held for later; or a message that a worker was to hold expired in the queue before it was due",
    )

    ENDLESS_RETRY = (
        "endless-retry",
        Topic.REPEATS,
        "the run was stopped in a loop; or it ended with a message on its 25th delivery or later, past every retry "
        "schedule and delivery limit",
    )
    SERVICE_LOOP = (
        "service-loop",
        Topic.REPEATS,
        "the run was stopped, because what consumers publish comes back to them without end; or such a chain had "
        "gone around 100 times with no delay by `until`; or a loop was making more messages on each round",
    )
    MESSAGE_STORM = (
        "message-storm",
        Topic.REPEATS,
        "the run was stopped, because a loop made more copies of its messages on each round",
    )
    MISSED_HEARTBEATS = (
        "missed-heartbeats",
        Topic.REPEATS,
        "the broker closed the connection of a silent client. It is a warning if the client held no message, or was "
        "silent for over two timeouts but was not yet closed",
    )
    CONNECTION_LOST = (
        "connection-lost",
        Topic.REPEATS,
        "a connection was dropped with messages unacknowledged, so they were requeued",
    )
    PROCESSED_TWICE = (
        "processed-twice",
        Topic.REPEATS,
        "a scripted worker finished a message that the broker had taken back, as when a node stops or crashes, and "
        "the work was done again. Other causes have findings of their own",
    )
    CONSUMER_TIMEOUT = (
        "consumer-timeout",
        Topic.REPEATS,
        "the broker took back messages that were held too long. The count is of requeues",
    )
    DUPLICATE_DELIVERY = (
        "duplicate-delivery",
        Topic.REPEATS,
        "routing took two copies of one message to the same queue and both started, even where several "
        "subscribers keep their rejects. A redelivery of one copy shows in `attempts`, and a copy that a crash "
        "brought back in `repeated-after-crash`",
        "one subscriber's retries return to all subscribers",
    )

    DEAD_LETTERS_STUCK = (
        "dead-letters-stuck",
        Topic.STALLS,
        "at-least-once dead letters met a full queue, one whose node was down, or a delayed exchange",
        "they go to a delayed exchange, or to a queue that refuses when full (info)",
    )
    CONSUMER_STALLED = (
        "consumer-stalled",
        Topic.STALLS,
        "at the end, a consumer with a full prefetch had not answered for a minute, and for ten times the longest "
        "work in its queue. In a scenario with no finished work it takes 30 minutes. The count is of consumers",
    )
    BACKLOG_NOT_HANDED_OVER = (
        "backlog-not-handed-over",
        Topic.STALLS,
        "on 3.13 a single active consumer cancelled, and the classic queue's backlog waited beside the next one",
        "a classic queue on 3.13 has a single active consumer (info)",
    )

    LOOKS_UNROUTABLE = (
        "looks-unroutable",
        Topic.UNTRUE,
        "a delayed message was returned to its publisher or copied to an alternate exchange; or on 3.13 a direct "
        "reply was returned",
        "a delayed exchange has an alternate exchange",
    )
    ROLLBACK_IGNORED = (
        "rollback-ignored",
        Topic.UNTRUE,
        "a delayed message, or on 3.13 a direct reply, went on from a transaction that was not committed",
    )
    COMMIT_LOSES_MESSAGES = (
        "commit-loses-messages",
        Topic.UNTRUE,
        "a commit succeeded, though a quorum queue was full or, on 3.13, deleted",
    )
    REDELIVERED_FLAG_WRONG = (
        "redelivered-flag-wrong",
        Topic.UNTRUE,
        "before 4.3, a classic queue delivered a message again without the flag",
    )
    DEATH_COUNT_RESET = (
        "death-count-reset",
        Topic.UNTRUE,
        "from 4.0, the broker replaced an `x-death` that a client had published again. A message with a number in a "
        "header of its own is assumed to count with that",
    )

    PRIORITY_IN_HEADER = (
        "priority-in-header",
        Topic.PRIORITIES,
        "messages waited in a queue with priorities, and had theirs in a header such as `x-priority`",
    )
    PRIORITY_INEFFECTIVE = (
        "priority-ineffective",
        Topic.PRIORITIES,
        "urgent messages spent a quarter of their wait, and 10 ms on average, after a lower priority had started in "
        "their place",
        "a full queue drops its most urgent messages first (info)",
    )
    STARVATION = (
        "starvation",
        Topic.PRIORITIES,
        "later arrivals of higher priority went before a message, kept coming for 5 s, and were clearly most of "
        "what it waited for. They must be 5% of the queue's messages, but at least 50; 500 are always enough",
    )
    PRIORITY_BY_VERSION = (
        "priority-by-version",
        Topic.PRIORITIES,
        "",
        "there are quorum queues, whose priorities differ between versions (info)",
    )

    MEMORY_ALARM = "memory-alarm", Topic.LOAD, "a memory alarm blocked a publisher, or still does"
    PLUGIN_OVERLOADED = (
        "plugin-overloaded",
        Topic.LOAD,
        "the delay plugin released messages over a second late, or held more than the profile measured",
    )
    QUEUE_OVERLOADED = (
        "queue-overloaded",
        Topic.LOAD,
        "a queue dead-lettered over a second late because it was too busy",
    )
    FLOW_CONTROL = (
        "flow-control",
        Topic.LOAD,
        "a publisher was held back for over a second. It names the bottleneck",
    )
    BACKLOG_GROWING = (
        "backlog-growing",
        Topic.LOAD,
        "a consumed queue's backlog rose by more than random arrivals and service times explain, even if "
        "it drained later. It rose for an eighth of the time in which messages came, or for a minute with waits as "
        "long. A burst is not reported, nor an outage that consumers came back from, nor a rise that an autoscaler "
        "met in time. The count is the peak backlog",
    )
    PREFETCH_HIDES_BACKLOG = (
        "prefetch-hides-backlog",
        Topic.LOAD,
        "messages waited in prefetch buffers for longer than an autoscaler's `every` and `startup`, and in the queue "
        "they would have brought over 50% more workers",
    )
    AUTOSCALER_LAGS_BURST = (
        "autoscaler-lags-burst",
        Topic.LOAD,
        "delayed messages became due at over twice their usual rate, and waited while an autoscaler added over 50% "
        "more workers. They had been published early enough to start those ahead of them",
    )
    WORKER_KILLED = (
        "worker-killed",
        Topic.REPEATS,
        "a worker that an autoscaler removed did not finish its message within `grace`. It is an error, and stops "
        "the run, if that happens 100 times to one copy",
    )
    QUEUE_EXPLOSION = (
        "queue-explosion",
        Topic.LOAD,
        "messages waited in 100 or more distinct queues. The count is of queues",
    )

    UNSUPPORTED_IN_VERSION = (
        "unsupported-in-version",
        Topic.TOPOLOGY,
        SAME,
        "this version refuses it: a delayed exchange or a transient queue on 4.3, a mirroring policy on 4.x. Or a "
        "delayed topic exchange is on 4.2, where with the default Khepri store it routes nothing",
    )
    REFUSED_BY_BROKER = (
        "refused-by-broker",
        Topic.TOPOLOGY,
        SAME,
        "every version refuses it, such as `x-max-priority` on a quorum queue or a TTL in quotes",
    )
    BINDING_TARGET_MISSING = (
        "binding-target-missing",
        Topic.TOPOLOGY,
        SAME,
        "a binding names a queue or exchange that the file lacks",
    )
    POLICY_SHADOWED = (
        "policy-shadowed",
        Topic.TOPOLOGY,
        SAME,
        "another policy wins and lacks some settings, wins everywhere, or has the same priority. It is only info, "
        "and left out of a run, if the winner gives every setting a value",
    )
    POLICY_IGNORED = (
        "policy-ignored",
        Topic.TOPOLOGY,
        SAME,
        "one setting that the queue's type lacks keeps the whole policy off it",
    )
    SETTING_IGNORED = (
        "setting-ignored",
        Topic.TOPOLOGY,
        SAME,
        "a broker takes it and does nothing with it, such as a misspelt argument",
    )
    DEFINITIONS_SLIP = (
        "definitions-slip",
        Topic.TOPOLOGY,
        SAME,
        "a misspelt, repeated or null key, or an object that is defined twice",
    )
    NOT_MODELLED = (
        "not-modelled",
        Topic.TOPOLOGY,
        SAME,
        "a stream, or an exchange type or policy setting of another plugin",
    )
    SINGLE_COPY = (
        "single-copy",
        Topic.TOPOLOGY,
        "",
        "messages live on one node: those in the delay plugin (info), and those of classic queues whose mirroring "
        "ends with 3.13 (info on 3.13)",
    )
    DELAY_PLUGIN = (
        "delay-plugin",
        Topic.TOPOLOGY,
        "",
        "an exchange needs the delay plugin, which does not run on 4.3 (info)",
    )
