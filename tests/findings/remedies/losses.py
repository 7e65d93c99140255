"""Scenarios that lose messages."""

import rabbitsim
from findings.pairs import shows
from rabbitsim.findings import Code
from results.setups import PLUGIN, QUORUM, TO_WORK, play, sends

TO_PARKED = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked"}
RESTART = [{"at": "1s", "restart": "1s"}]


@shows(Code.UNROUTABLE, "Bind a queue that matches")
def a_key_with_no_binding(repaired):
    bindings = [{"exchange": "amq.direct", "queue": "work", "routing_key": "new" if repaired else "old"}]
    return play(bindings=bindings, publishers={"app": sends("new", exchange="amq.direct")})


@shows(Code.UNROUTABLE, "declare that queue")
def a_queue_name_that_is_unknown(repaired):
    faults = [] if repaired else [{"at": "1s", "delete": "work"}]
    return play(publishers={"app": sends(at="2s")}, faults=faults)


def expiring(queue_type, redeclare):
    wait = {"x-queue-type": queue_type, "x-message-ttl": 10_000, "x-expires": 20_000, **TO_WORK}
    app = sends("wait", 6, arrivals={"every": "5s"}, delay="10s", declare=["wait"] * redeclare)
    return play(queues={"wait": wait}, publishers={"app": app})


@shows(Code.QUEUE_EXPIRED_WITH_MESSAGES, "Redeclare the queue before each publish")
def a_classic_wait_queue_that_expires(repaired):
    return expiring("classic", repaired)


@shows(Code.QUEUE_EXPIRED_WITH_MESSAGES, "use a classic queue and redeclare")
def a_quorum_wait_queue_that_expires(repaired):
    return expiring("classic" if repaired else "quorum", True)


def waiting(arguments, **keys):
    app = sends("wait", delay="1s")
    return play(queues={"wait": {"x-message-ttl": 1000, **arguments}}, publishers={"app": app}, **keys)


@shows(Code.DEAD_LETTER_TARGET_MISSING, "Declare that exchange and bind a queue")
def a_dead_letter_exchange_that_is_missing(repaired):
    target = {"exchanges": {"dead": {"type": "fanout"}}, "bindings": [{"exchange": "dead", "queue": "work"}]}
    return waiting({"x-dead-letter-exchange": "dead"}, **(target if repaired else {}))


@shows(Code.DEAD_LETTER_TARGET_MISSING, "set `x-dead-letter-routing-key`")
def a_dead_letter_with_no_route(repaired):
    return waiting(TO_WORK | {"x-dead-letter-routing-key": "work" if repaired else "wrok"})


@shows(Code.DEAD_LETTER_TARGET_MISSING, "Give the queue an `x-dead-letter-exchange`")
def a_wait_queue_that_drops(repaired):
    return waiting(TO_WORK if repaired else {})


@shows(Code.DEAD_LETTER_CYCLE, "Take the TTL or length limit off the work queue")
def a_cycle(repaired):
    work = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "retry"}
    queues = {
        "work": work | ({} if repaired else {"x-message-ttl": 1000}),
        "retry": {"x-message-ttl": 1000, **TO_WORK},
    }
    return play(queues=queues, publishers={"app": sends()}, worker={"start": "1min"})


@shows(Code.LOST_ON_RESTART, "Publish with `delivery_mode` 2")
def a_transient_message(repaired):
    return play(publishers={"app": sends(persistent=repaired)}, worker={"start": "1min"}, faults=RESTART)


def restarted(**queue):
    consumers = {"worker": {"queue": "work", "prefetch": 1, "service": "5s"}}
    publishers = {"app": sends(count=3)}
    scenario = {
        "queues": {"work": queue},
        "publishers": publishers,
        "consumers": consumers,
        "faults": RESTART,
    }
    # It ends before the interrupted work is done again, which any queue that keeps its messages brings about.
    return rabbitsim.run(scenario, {"until": "8s"})


@shows(Code.LOST_ON_RESTART, "Make the queue durable")
def a_transient_queue(repaired):
    return restarted(durable=repaired)


@shows(Code.LOST_ON_RESTART, "not auto-delete")
def a_durable_queue_that_deletes_itself(repaired):
    return restarted(auto_delete=not repaired)


@shows(Code.DELIVERY_LIMIT, "Give the queue a dead-letter exchange", "that you never set")
def the_default_limit(repaired):
    queues = {"work": QUORUM | (TO_PARKED if repaired else {}), "parked": {}}
    return play(queues=queues, publishers={"app": sends()}, worker={"fail": "100%"})


@shows(Code.QUEUE_OVERFLOW, "give the queue a dead-letter exchange", "dropped from the head")
def a_full_queue(repaired):
    queues = {"work": {"x-max-length": 2} | (TO_PARKED if repaired else {}), "parked": {}}
    return play(queues=queues, publishers={"app": sends(count=5)}, worker={"start": "1s"})


@shows(Code.QUEUE_OVERFLOW, "Raise the limit", "refused by")
def a_full_queue_that_refuses(repaired):
    work = {"x-max-length": 5 if repaired else 2, "x-overflow": "reject-publish"}
    return play(queues={"work": work}, publishers={"app": sends(count=5)}, worker={"start": "1s"})


@shows(Code.UNROUTABLE, "Make the exchange durable", "no longer exists")
def a_transient_exchange_on_3_13(repaired):
    exchanges, bindings = (
        {"in": {"type": "fanout", "durable": repaired}},
        [{"exchange": "in", "queue": "work"}],
    )
    app = sends(exchange="in", at="5s")
    return play("3.13", exchanges=exchanges, bindings=bindings, publishers={"app": app}, faults=RESTART)


@shows(Code.DELIVERY_LIMIT, "remove `delivery-limit`", "a negative limit counts as 0")
def a_negative_limit_on_3_13(repaired):
    work = QUORUM | ({} if repaired else {"x-delivery-limit": -1})
    return play("3.13", queues={"work": work}, publishers={"app": sends()}, worker={"fail": {"attempts": 1}})


@shows(Code.DELIVERY_LIMIT, "Raise `delivery-limit` above all the attempts", "carries its delivery count on")
def a_count_from_another_queue_on_4_3(repaired):
    first = {**QUORUM, **TO_WORK, "x-delivery-limit": 2}
    queues = {"first": first, "work": {**QUORUM, "x-delivery-limit": 5 if repaired else 2}}
    consumers = {
        name: {"queue": name, "fail": {"attempts": attempts}, "on_failure": "reject-requeue"}
        for name, attempts in (("first", 3), ("work", 1))
    }
    return play("4.3", queues=queues, publishers={"app": sends("first")}, consumers=consumers)


@shows(Code.QUEUE_OVERFLOW, "Raise the limit", "urgent messages went while others stayed")
def a_full_priority_queue(repaired):
    work = {"x-max-length": 5 if repaired else 2, "x-max-priority": 5}
    publishers = {"usual": sends(count=2, priority=1), "urgent": sends(priority=5)}
    return play(queues={"work": work}, publishers=publishers, worker={"start": "1s"})


@shows(Code.QUEUE_OVERFLOW, "Set `overflow` first and the limit in a later step", "drops its excess")
def a_policy_that_trims(repaired):
    steps = [{"overflow": "reject-publish"}] * repaired + [{"overflow": "reject-publish", "max-length": 2}]
    faults = [
        {"at": "1s", "set_policy": {"name": "cap", "pattern": "work", "definition": each}} for each in steps
    ]
    return play(publishers={"app": sends(count=5)}, worker={"start": "1min"}, faults=faults)


@shows(
    Code.QUEUE_OVERFLOW, "reject-publish-dlx and give the queue", "a dead letter, so no publisher was told"
)
def dead_letters_into_a_full_queue(repaired):
    work = {"x-max-length": 1} | (
        {"x-overflow": "reject-publish-dlx", **TO_PARKED} if repaired else {"x-overflow": "reject-publish"}
    )
    queues = {"work": work, "wait": {"x-message-ttl": 1000, **TO_WORK}, "parked": {}}
    return play(queues=queues, publishers={"app": sends("wait", 3)}, worker={"start": "1min"})


@shows(Code.QUEUE_OVERFLOW, "Raise the limit instead of removing it", "stays stopped")
def a_limit_that_is_lifted_on_3_13(repaired):
    cap = {"pattern": "work", "definition": {"max-length": 1, "overflow": "reject-publish"}}
    higher = {"name": "cap", **cap, "definition": cap["definition"] | {"max-length": 100}}
    return play(
        "3.13",
        queues={"work": QUORUM},
        policies={"cap": cap},
        publishers={"app": sends(count=4, arrivals={"every": "1s"})},
        faults=[{"at": "1.5s"} | ({"set_policy": higher} if repaired else {"clear_policy": "cap"})],
        worker={"start": "1min"},
    )


AT_LEAST_ONCE = {
    **QUORUM,
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
    "x-message-ttl": 1000,
}


@shows(Code.DEAD_LETTERS_STUCK, "Raise the length limit of 'work'", "every 3 minutes")
def at_least_once_into_a_full_queue(repaired):
    queues = {
        "wait": AT_LEAST_ONCE | TO_WORK,
        "work": {"x-max-length": 3 if repaired else 1, "x-overflow": "reject-publish"},
    }
    return play(queues=queues, publishers={"app": sends("wait", 3)}, worker={"start": "2s"})


@shows(Code.DEAD_LETTERS_STUCK, "set `dead-letter-strategy` to at-most-once", "a new copy")
def at_least_once_into_the_plugin(repaired):
    wait = AT_LEAST_ONCE | TO_WORK | {"x-dead-letter-exchange": "later"}
    wait |= {"x-dead-letter-strategy": "at-most-once"} if repaired else {}
    return play(**PLUGIN, queues={"wait": wait}, publishers={"app": sends("wait", delay="1s")})


@shows(Code.UNROUTABLE, "Make the queue durable", "transient queue 'work' was deleted in a restart")
def a_transient_queue_behind_the_plugin(repaired):
    publishers = {"app": sends(exchange="later", delay="1min")}
    return rabbitsim.run(
        {**PLUGIN, "queues": {"work": {"durable": repaired}}, "publishers": publishers, "faults": RESTART}
    )
