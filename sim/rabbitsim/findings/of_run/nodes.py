"""What the loss of a node cost."""

from collections.abc import Iterator

from rabbitsim.core import incidents, node_faults
from rabbitsim.findings import Code, Severity
from rabbitsim.findings.of_run.case import Case, Findings, Harm
from rabbitsim.wording import counted, span, were
from rabbitsim.workload.limits import TAKING_BACK

_WHILE = {
    node_faults.NODE_DOWN: "while its node was down",
    node_faults.NO_MAJORITY: "while most of its members were down",
    node_faults.ELECTION: "while it was electing a leader",
    node_faults.STARTING: "before it was back (of nodes that start together, any can be the first)",
}
_AT_LEAST_ONCE = (
    "quorum queues that dead-letter with `dead-letter-strategy: at-least-once` and `overflow: reject-publish`"
)
_CONFIRMS = "Turn on publisher confirms, and publish again whatever is not confirmed."
# For each way in which a message can meet a queue that is down: what it was, who knew, and the remedy.
_MET: dict[str, tuple[Severity, str, str]] = {
    node_faults.RELEASE: (
        "error",
        "The delay plugin had released them, and does not try again, even for a publish that it confirmed.",
        f"Delay in {_AT_LEAST_ONCE}, and deliver to a quorum queue.",
    ),
    node_faults.DEAD_LETTER: (
        "error",
        "They were dead letters, which by default are sent once and not confirmed.",
        f"Use {_AT_LEAST_ONCE}.",
    ),
    node_faults.UNCONFIRMED_PUBLISH: ("error", "Without confirms their publisher got no error.", _CONFIRMS),
    node_faults.NACKED: (
        "warning",
        "Their publisher got no confirm for them.",
        "Publish again whatever is not confirmed. A quorum queue goes on while most of its members are up.",
    ),
}
_UNWRITTEN = {
    node_faults.IN_QUEUE: (
        "Nobody had asked for a confirm.",
        f"{_CONFIRMS} Dead letters and released messages have no confirms: send them to a quorum queue.",
    ),
    node_faults.IN_PLUGIN: (
        "It confirms up to two seconds before it writes, so confirms do not help.",
        f"Delay in {_AT_LEAST_ONCE}, and publish with confirms.",
    ),
}


def _by_detail(case: Case, kind: str) -> Iterator[tuple[str, Harm]]:
    for detail in dict.fromkeys(incident.detail for incident in case.facts.incidents.get(kind, ())):
        for harm in case.harms(kind, lambda incident, detail=detail: incident.detail == detail):  # type: ignore[misc]
            yield detail, harm


def _place(harm: Harm, detail: str) -> str:
    holder = "The delay plugin, for exchange" if detail == node_faults.IN_PLUGIN else "Queue"
    return f"{holder} {harm.worst.subject!r}" + "," * (detail == node_faults.IN_PLUGIN)


def down_queues(case: Case) -> Findings:
    for kind, (severity, cause, remedy) in _MET.items():
        for why, harm in _by_detail(case, kind):
            evidence = (
                f"{were(harm.count)} sent to queue {harm.worst.subject!r} {_WHILE[why]}, and lost. {cause}"
            )
            yield harm.finding(Code.QUEUE_DOWN, severity, evidence, remedy)


def not_on_disk(case: Case) -> Findings:
    for detail, harm in _by_detail(case, node_faults.NOT_ON_DISK):
        cause, remedy = _UNWRITTEN[detail]
        evidence = (
            f"{_place(harm, detail)} had not yet written {counted(harm.count)} to disk when its node crashed."
        )
        yield harm.finding(Code.LOST_IN_CRASH, "error", f"{evidence} {cause}", remedy)


def unsynced_mirrors(case: Case) -> Findings:
    for harm in case.harms(node_faults.UNSYNCED_MIRROR):
        yield harm.finding(
            Code.UNSYNCED_MIRROR_PROMOTED,
            "error",
            f"A mirror that lacked {counted(harm.count)} took over queue {harm.worst.subject!r}. A new mirror, "
            "such as one on a node that has restarted, gets only the messages that come after it.",
            "Set `ha-sync-mode: automatic` in the policy, or use a quorum queue.",
        )


def gone_nodes(case: Case) -> Findings:
    for detail, harm in _by_detail(case, node_faults.NODE_GONE):
        where = "most of its members" if detail == node_faults.NO_MAJORITY else "its node"
        yield harm.finding(
            Code.NODE_NEVER_RETURNED,
            "error",
            f"{_place(harm, detail)} lost {counted(harm.count)}, because {where} never came back.",
            "Keep messages, delayed ones too, in quorum queues. With three members one node can be lost, and with "
            "five, two.",
        )


def late_releases(case: Case) -> Findings:
    for harm in case.harms(node_faults.LATE_RELEASE):
        yield harm.finding(
            Code.DELAYED_ON_A_DOWN_NODE,
            "warning",
            f"{_place(harm, node_faults.IN_PLUGIN)} released {counted(harm.count)} up to "
            f"{span(harm.worst.duration_us)} late. It keeps a message only on the node that took it, which was down.",
            "Delay in quorum queues on three nodes, which go on while one node is down.",
            late_by=harm.worst.duration_us / 1e6,
        )


def stuck_dead_letters(case: Case) -> Findings:
    for harm in case.harms(node_faults.STUCK_DEAD_LETTER):
        worst = harm.worst
        yield harm.finding(
            Code.DEAD_LETTERS_STUCK,
            "warning",
            f"Queue {worst.subject!r} kept {counted(harm.count, 'dead letter')} while the node of queue "
            f"{worst.detail!r} was down. At-least-once dead letters are tried again only every 3 minutes, and while "
            "32 are stuck all the rest wait.",
            f"Make {worst.detail!r} a quorum queue, which goes on while most of its members are up.",
            target=worst.detail,
        )


def stranded(case: Case) -> Findings:
    for harm in case.harms(node_faults.STRANDED):
        yield harm.finding(
            Code.STRANDED_BY_A_CRASH,
            "error",
            f"A cancelled consumer of queue {harm.worst.subject!r} still held {counted(harm.count)} when its node "
            "crashed. The queue takes them back only when it next elects a leader, after that node has returned.",
            "Close the channel after you cancel a consumer, or ack or reject its messages first.",
        )


def processed_twice(case: Case) -> Findings:
    other_cause = any(kind in case.facts.incidents for kind in TAKING_BACK)
    for harm in case.harms(incidents.PROCESSED_TWICE, lambda each: bool(each.detail) or not other_cause):
        worst = harm.worst
        yield harm.finding(
            Code.PROCESSED_TWICE,
            "warning",
            f"{were(harm.count)} processed twice from queue {worst.subject!r}. A worker had message {worst.example} "
            f"when {worst.detail or 'it lost its subscription'}. The broker requeued it, and the worker still "
            "finished the work, with all that it publishes.",
            "Make the handler safe to run twice. Before a planned stop, let the workers finish their messages and "
            "disconnect.",
        )


def repeats(case: Case) -> Findings:
    for detail, harm in _by_detail(case, node_faults.REPEATED):
        yield harm.finding(
            Code.REPEATED_AFTER_CRASH,
            "warning",
            f"{_place(harm, detail)} had {counted(harm.count)} again after a crash. It was done with them, and had "
            "not yet written that to disk.",
            "Make the handler safe to run twice. A quorum queue writes at once.",
        )
