"""Stops a loop that multiplies its messages, and tells it from a large fan-out."""

import numpy as np

from rabbitsim.core import NEVER, ROW_FIELDS, Cluster, QueueView, incidents
from rabbitsim.findings import Code, Finding
from rabbitsim.scenario.capacity import check_memory
from rabbitsim.wording import span
from rabbitsim.workload.limits import RunCutShort
from rabbitsim.workload.timed_call import TimedCall

MOST_DUPLICATES = 500_000
_SAMPLE = 16  # of many messages, one in this many is looked at
_FEW_MESSAGES = 100_000


class StormInAnInstant(Exception):
    """It leaves the broker in the middle of a step, from which no result can be read."""

    def __init__(self, at_us: int, finding: Finding) -> None:
        self.at_us, self.finding = at_us, finding


class StormWatch:
    """A duplicate is a further copy of a message in one queue.

    In a storm they outnumber the first copies by `MOST_DUPLICATES`, and some are in a queue that passes them on. The
    copies are counted only when so many have been made that this could be true. Those that waiting dead letters are
    about to make count too, since one more round can need more memory than all before it.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._fewest_rows = self._most_rows = 2 * int(cluster.ledger.scripted) + MOST_DUPLICATES

    def on_growth(self) -> None:
        """The broker is in the middle of a step."""
        cluster, rows = self._cluster, self._cluster.ledger.rows
        check_memory(int(rows), "copies")
        if rows >= self._most_rows:
            cluster.clock.arm_in_order(TimedCall(self._look), cluster.clock.now_us, 0)
        if rows >= self._fewest_rows:
            cluster.clock.arm_in_order(TimedCall(self._await_return), cluster.clock.now_us, NEVER - 1)
        # A loop through queues that pass messages on at once never leaves the step.
        if (
            rows >= 3 * self._most_rows
            and cluster.journal.count(incidents.DEAD_LETTER_CYCLE) > self._most_rows
        ):
            cycles = (
                each
                for each in cluster.journal.incidents.values()
                if each.kind == incidents.DEAD_LETTER_CYCLE
            )
            cycle, now_us = next(cycles), cluster.clock.now_us
            finding = Finding(
                code=Code.MESSAGE_STORM,
                severity="error",
                object=cycle.subject,
                count=1,
                example=cycle.example,
                evidence=f"Dead letters multiply without end in one instant, at {span(now_us)}, on paths such as "
                f"{cycle.detail}. The run was stopped just before it.",
                remedy="Give these queues a dead-letter exchange that does not lead back to all of them.",
            )
            raise StormInAnInstant(now_us, finding)

    def _await_return(self) -> None:
        clock = self._cluster.clock
        if (due_us := self._returning()[1]) != NEVER:
            clock.arm_in_order(TimedCall(self._look, eventful=False), max(due_us, clock.now_us), 0)

    def _returning(self) -> tuple[int, int]:
        """How many copies the dead letters in wait queues will add, and when the first of them moves."""
        added, first_us = 0, NEVER
        for vhost in self._cluster.vhosts.values():
            for queue in vhost.queues.values():
                exchange, key = queue.settings.dead_letter_exchange, queue.settings.dead_letter_key
                if queue.ready < _SAMPLE or queue.consumed or exchange is None:
                    continue
                letters = queue.peek()
                sample = [each.envelope for each in letters[:: len(letters) // _SAMPLE]]
                widths = [
                    len(
                        vhost.route(
                            exchange, each.routing_key if key is None else key, each.own_headers
                        ).queues
                    )
                    for each in sample
                    if each.deaths
                ]
                if (more := sum(widths) - len(widths)) > 0 and letters[0].expires_us != NEVER:
                    added += more * len(letters) // len(sample)
                    first_us = min(first_us, letters[0].expires_us)
        return added, first_us

    def _look(self) -> None:
        rows, (added, first_us) = int(self._cluster.ledger.rows), self._returning()
        added = added if first_us <= self._cluster.clock.now_us else 0
        if rows + added < self._most_rows:
            return
        room, looping = self._count()
        if room <= added:
            for queue in looping:
                self._stop_if_going_round(queue)
        self._most_rows = rows + max(room, 0 if looping else rows)

    def _count(self) -> tuple[int, list[QueueView]]:
        """How many more duplicates make a storm, and the queues that have some and dead-letter."""
        cluster, ledger = self._cluster, self._cluster.ledger
        cluster.write_pending()
        rows = np.frombuffer(memoryview(ledger.table()), ROW_FIELDS, ledger.rows)
        step = 1 if ledger.scripted < _FEW_MESSAGES else _SAMPLE
        written = np.frombuffer(memoryview(ledger.outcomes()), np.uint8) > 0
        rows = rows[written & (rows["message"] % step == 0) & (rows["queue"] >= 0)]
        names = cluster.history.queues
        pairs = np.sort(rows["message"].astype(np.int64) * len(names) + rows["queue"])
        duplicates = pairs[1:][pairs[1:] == pairs[:-1]]
        repeating = (names[number] for number in np.unique(duplicates % len(names)))
        queues = (cluster.vhost(each.vhost).queues.get(each.name) for each in repeating)
        looping = [queue for queue in queues if queue and queue.settings.dead_letter_exchange is not None]
        return MOST_DUPLICATES + step * (len(pairs) - 2 * len(duplicates)), looping

    def _stop_if_going_round(self, queue: QueueView) -> None:
        for message in [*queue.peek()[-1:], *queue.held()[-1:], *queue.unacked_messages()[-1:]]:
            if deaths := message.envelope.deaths:
                names = sorted({queue.name, *(death.queue for death in deaths)})
                self._cluster.journal.report(
                    incidents.MESSAGE_STORM, queue.name, message, ", ".join(map(repr, names))
                )
                raise RunCutShort(incidents.MESSAGE_STORM)
