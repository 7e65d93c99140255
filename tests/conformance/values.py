"""What the generator draws from: for each thing a broker interprets, usual values and boundary ones."""

TEN_YEARS_MS = 315_360_000_000
HOUR_MS = 3_600_000
WRONG_TYPES = ["1", "", True, None, [], {}, {"$decimal": "1.5"}, {"$bytes": "q1"}, {"$time": 5}]
COUNTS = [-1, 0, 1, 2**31, 2**63 - 1]

ROUTING_KEYS = ["a", "a", "b", "a.b", "q1", "q2"]
ODD_ROUTING_KEYS = ["", ".", "a.", ".b", "a..b", "a.b.c", "*", "#", "a.*", "A", "é", "k" * 255]
PATTERNS = ["#", "#", "*", "a", "a.*", "a.#", "*.b", "#.b", "*.*", "#.#", "*.#", "a.#.b", "", "a*", "#.*.#"]
ODD_NAMES = ["", "amq.x", "amq.direct", "amq.", "Q1", "é", "n" * 255, "amq.rabbitmq.reply-to"]
BROKEN_NAMES = ["q1\n", "e\r1"]  # not for queue_declare, where pika would wait for the same name to come back
STANDARD_EXCHANGES = {
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}
PRIORITIES = [0, 1, 2, 3, 4, 5, 5, 6, 9, 10, 31, 32, 255]

ODD_QUEUE_ARGUMENTS = {
    "x-message-ttl": [-1, 0, 2**32, TEN_YEARS_MS, TEN_YEARS_MS + 1],
    "x-expires": [-1, 0, 2**32, TEN_YEARS_MS, TEN_YEARS_MS + 1],
    "x-dead-letter-exchange": ["", "missing", "amq.rabbitmq.trace", 1],
    "x-dead-letter-routing-key": ["", "q1", 1],
    "x-dead-letter-strategy": ["at-most-once", "at-least-once", "twice", 1],
    "x-max-length": COUNTS,
    "x-max-length-bytes": COUNTS,
    "x-max-in-memory-length": COUNTS,
    "x-max-in-memory-bytes": COUNTS,
    "x-max-priority": [-1, 0, 1, 255, 256],
    "x-overflow": ["drop-head", "reject-publish", "reject-publish-dlx", "Drop-Head", 1],
    "x-queue-mode": ["lazy", "default", "eager", 1],
    "x-queue-version": [0, 1, 2, 3],
    "x-queue-type": ["classic", "quorum", "Classic", "other", 1],
    "x-single-active-consumer": [False, True, 1, "true"],
    "x-delivery-limit": [*COUNTS, -2],
    "x-quorum-initial-group-size": [-1, 0, 1, 3],
    "x-initial-cluster-size": [0, 1],
    "x-queue-leader-locator": ["client-local", "balanced", "random", "least-leaders", "near"],
    "x-queue-master-locator": ["client-local", "min-masters", "near"],
    "x-consumer-timeout": [-1, HOUR_MS],
    "x-max-age": ["1D", "0s"],
    "x-stream-max-segment-size-bytes": [1000],
    "x-stream-filter-size-bytes": [16],
    "x-unknown": [1],
}
ODD_CONSUMER_ARGUMENTS = {
    "x-priority": [-(2**31), -1, 0, 2**40],
    "x-cancel-on-ha-failover": [False, 1],
    "x-stream-offset": ["first", 0],
    "x-consumer-timeout": [HOUR_MS],
    "x-unknown": [1],
}
ODD_POLICY_KEYS = {
    "message-ttl": [-1, 0, HOUR_MS],
    "expires": [0, HOUR_MS],
    "max-length": [-1, 0, 2**63 - 1],
    "max-length-bytes": [-1, 0],
    "overflow": ["other", "reject-publish-dlx"],
    "dead-letter-exchange": ["", "missing", 1],
    "dead-letter-routing-key": ["", 1],
    "dead-letter-strategy": ["at-most-once", "twice"],
    "delivery-limit": [-1, 0],
    "alternate-exchange": ["", "missing", 1],
    "consumer-timeout": [-1, HOUR_MS],
    "queue-mode": ["lazy", "default", "eager"],
    "queue-version": [1, 2, 3],
    "max-in-memory-length": [-1, 1],
    "max-in-memory-bytes": [1],
    "queue-leader-locator": ["balanced", "near"],
    "queue-master-locator": ["min-masters", "near"],
    "max-age": ["1D", "0s", "1x"],
    "initial-cluster-size": [-1, 1],
    "target-group-size": [0, 1],
    "stream-max-segment-size-bytes": [-1, 1000],
    "stream-filter-size-bytes": [15, 16],
    "ha-mode": ["all", "exactly", "some"],
    "ha-sync-mode": ["automatic"],
    "max-priority": [5],
    "unknown": [1],
}
ODD_EXPIRATIONS = [
    "", "-1", "-0", "+0", "00", "1.5", "1e9", " 1", "1 ", "x", "1_0", "²",
    f"+{HOUR_MS}", f"0{HOUR_MS}", str(2**32), str(TEN_YEARS_MS), str(TEN_YEARS_MS + 1),
]  # fmt: skip
ODD_DELAYS = [
    0,
    -1,
    "6000",
    "+6000",
    "-5",
    "soon",
    {"$bytes": "6000"},
    2**32 - 1,
    2**32,
    True,
    None,
    [6000],
    {"$time": 6},
]
ODD_DELAYED_TYPES = ["x-delayed-message", "other", "", 1, None, {"$bytes": "fanout"}]
HEADER_VALUES = [1, 1, 2, "1", "v", True, None, 2**40, {"$bytes": "v"}, {"$decimal": "1"}, [1], {"k": 1}]

DEATH = {
    "count": 3,
    "exchange": "old",
    "queue": "q1",
    "reason": "expired",
    "routing-keys": ["old"],
    "time": {"$time": 5},
}
BROKER_HEADERS = {
    "x-death": [
        [DEATH],
        [DEATH | {"reason": "rejected"}],
        [DEATH | {"queue": "q2", "reason": "maxlen", "original-expiration": "7", "extra": 1}, DEATH],
        [DEATH | {"time": 5, "reason": "delivery_limit"}],
        [{"queue": "q1", "count": 1}, DEATH],
        [1],
        [],
        "text",
    ],
    "x-first-death-queue": ["old"],
    "x-first-death-reason": ["old"],
    "x-last-death-queue": ["old"],
    "x-delivery-count": [0, 5, "many"],
    "x-acquired-count": [5],
    "x-delay": [HOUR_MS, -1],
}
