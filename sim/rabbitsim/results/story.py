"""One message's story, hop by hop."""

from collections import Counter
from collections.abc import Iterator
from numbers import Integral

import numpy as np
import pandas as pd

from rabbitsim.collector import collecting_afterwards
from rabbitsim.core import MOST_HOPS, incidents, node_faults
from rabbitsim.errors import InputError, shown
from rabbitsim.records.reading import read_rows
from rabbitsim.records.record import Hop
from rabbitsim.records.rows import Rows
from rabbitsim.scenario import Scenario
from rabbitsim.simulation import simulate
from rabbitsim.simulation.time_columns import TIMES
from rabbitsim.units import format_duration
from rabbitsim.wording import counted, exchange_phrase, printable, span

FIRST_LINES, LAST_LINES = 60, 15  # of a longer story
_COMPARED = ["priority", "attempts", "outcome", *TIMES]
_DEATHS = {
    "expired": "expired in queue {}",
    "rejected": "left queue {} as rejected",
    "maxlen": "was pushed out of queue {} by its length limit",
    "delivery_limit": "left queue {} at its delivery limit",
}
_EVENTS = {
    "released": "released by {place}",
    "delivered": "delivered from queue {place} to consumer {detail}",
    "started": "started by consumer {place}",
    "requeued": "handed back to queue {place}",
    incidents.STILL_WAITING: "was still with {place}, which waited for {bare}",
    "taken-back": "{bare}, so the broker took it back from consumer {place} before its ack",
    "unacknowledged": "consumer {place} finished the work, but its ack could no longer count",
    incidents.PROCESSED_TWICE: "its work was finished a second time",
    "crashed": "failed, and consumer {place} crashed with it",
    incidents.SERVICE_LOOP: "is in a loop of consumers that does not end: {bare}",
    "rejected": "rejected by its consumer",
    incidents.UNROUTABLE: "found no route from exchange {place} with the key {detail}",
    incidents.OVERFLOW: "met the length limit of queue {place}",
    incidents.DELAY_OVERFLOW: "passed exchange {place} at once: its x-delay is over the plugin's limit",
    incidents.DEAD_LETTER_CYCLE: "dropped by cycle detection on the path {detail}",
    incidents.DEAD_LETTER_EXCHANGE_MISSING: "dropped: the dead-letter exchange {detail} does not exist",
    incidents.DEAD_LETTER_UNROUTABLE: "dropped: the dead-letter exchange of queue {place} has no route for it",
    incidents.QUEUE_EXPIRED: "queue {place} expired with the message in it",
    incidents.LOST_ON_RESTART: "the broker stopped, and the message went from queue {place} ({bare})",
    incidents.DELIVERY_LIMIT: "reached the delivery limit of queue {place}",
    incidents.CONSUMER_TIMEOUT: "its consumer held it past the timeout of queue {place}",
    incidents.MESSAGE_STORM: "the run was stopped here, because its copies multiply without end",
    incidents.PREFETCH_HELD: "had waited while consumer {detail} held other messages for later",
    incidents.WORKER_KILLED: "was with a worker of {detail} that was killed after being scaled down",
    incidents.ENDLESS_RETRY: "the run was stopped here, because this loop does not end",
    incidents.MEMORY_ALARM: "publisher {place} had been blocked by the memory alarm",
    incidents.MISSED_HEARTBEATS: "the broker closed connection {place} for missed heartbeats, before its ack",
    incidents.CONNECTION_LOST: "connection {place} was lost before its ack",
    incidents.PUBLISH_LOST: "publisher {place} wrote it without confirms, and the broker never took it",
    incidents.FLOW_CONTROL: "publisher {place} had been held back by flow control",
    incidents.PLUGIN_OVERLOADED: "waited for the delay plugin, which was behind",
    incidents.QUEUE_OVERLOADED: "waited for queue {place}, which was behind with its expiries",
    incidents.HEAD_OF_LINE: "had stayed past its TTL in queue {place}, waiting behind message {bare}",
    incidents.REFUSED: "was refused by queue {place}",
    incidents.LIMIT_BY_CLOSE: "came back with others from a closed channel, which counts against each",
    incidents.COUNT_CARRIED: "had brought failures from before into queue {place}",
    incidents.DEAD_LETTER_STUCK: "stayed in queue {place}, because queue {detail} was full",
    incidents.DEAD_LETTER_UNCONFIRMED: "stayed in queue {place}, because exchange {detail} confirms nothing",
    incidents.DEATHS_REPLACED: "lost the x-death header that it was published with",
    incidents.DELAY_NEGATED: "passed exchange {place} at once: its x-delay is negative",
    incidents.DELAY_UNREAD: "passed exchange {place} at once: the plugin does not read this type of x-delay",
    incidents.ALTERNATE_COPY: "went at once to the alternate exchange {detail}",
    incidents.FALSE_RETURN: "was returned to its publisher as unroutable, but still went on",
    incidents.NOT_ROLLED_BACK: "went on, though its transaction was not committed",
    incidents.FALSE_COMMIT: "was not taken by queue {place}, though the commit succeeded",
    incidents.DELIVERED_EXPIRED: "had stayed past its TTL in queue {place}",
    incidents.REDELIVERED_UNSET: "got no redelivered flag from queue {place}",
    incidents.BACKLOG_OVERLOOKED: "had not been offered to the next consumer of queue {place}",
    incidents.PRIORITY_HEADER: "has the header {detail}, which is no priority",
    node_faults.NACKED: "was not confirmed, because queue {place} was down ({bare})",
    node_faults.UNCONFIRMED_PUBLISH: "was published without confirms while queue {place} was down ({bare})",
    node_faults.DEAD_LETTER: "was dead-lettered while queue {place} was down ({bare})",
    node_faults.RELEASE: "was released while queue {place} was down ({bare})",
    node_faults.STUCK_DEAD_LETTER: "stayed in queue {place}, because the node of queue {detail} was down",
    node_faults.STRANDED: "stayed in queue {place} for a cancelled consumer whose node had crashed",
    node_faults.NOT_ON_DISK: "was not yet on disk for {place} when its node crashed ({bare})",
    node_faults.REPEATED: "came back in {place} after a crash, because its leaving was not yet on disk ({bare})",
    node_faults.UNSYNCED_MIRROR: "was not on the mirror that took over queue {place}",
    node_faults.NODE_GONE: "was in {place} when a node went down for ever ({bare})",
    node_faults.LATE_RELEASE: "had waited for the node that kept it for exchange {place} to start again",
    "finished": "ended as {bare}",
}


class Story(str):
    """Text that shows as itself at the prompt. `hops` has the steps as a frame."""

    hops: pd.DataFrame

    def __repr__(self) -> str:
        return str(self)


def find_message(frame: pd.DataFrame, message: object, id: object) -> int:
    """The number meant by a number, or by an id. An integer is taken as a number if there is such a message."""
    if (message is None) == (id is None):
        raise InputError("explain takes a message's number or id, or `id=`; give one")
    count = int(frame["message"].iloc[-1]) + 1 if len(frame) else 0
    if isinstance(message, float) and message.is_integer():
        message = int(message)  # as it comes from a row of numeric columns
    if isinstance(message, Integral) and 0 <= int(message) < count:
        return int(message)
    wanted = message if id is None else id
    matches = np.flatnonzero(frame["id"].convert_dtypes().astype("str") == str(wanted))
    numbers = np.unique(frame["message"].to_numpy()[matches])
    if "first_ancestor" in frame:  # its descendants have its id
        numbers = np.unique(frame["first_ancestor"].to_numpy()[matches])
    if len(numbers) == 1:
        return int(numbers[0])
    if len(numbers) > 1:
        raise InputError(
            f"{len(numbers):,} messages have the id {shown(wanted)}; give one of the numbers {shown(numbers.tolist())}"
        )
    known = f"numbers run from 0 to {count - 1:,}" if count else "nothing was published"
    raise InputError(
        f"no message has the {'id' if message is None else 'number or id'} {shown(wanted)}; {known}"
    )


@collecting_afterwards()
def replayed_hops(scenario: Scenario, rows: Rows, number: int) -> list[Hop]:
    """Run the seeded scenario again, with one message traced. It is an `InputError` if that tells another story."""
    run = simulate(scenario, traced=_ancestors(rows, number)[0])
    stored, again = (
        each.where(each["message"] == number) for each in (rows, read_rows(run.cluster, run.traffic))
    )
    if not all(np.array_equal(stored[column], again[column], equal_nan=True) for column in _COMPARED):
        raise InputError(
            f"the message gets a different result when {scenario.name!r} is run again. A trace, definitions or profile "
            "file has changed, or rabbitsim has"
        )
    return list(map(Hop._make, run.cluster.journal.hops))


def tell(frame: pd.DataFrame, rows: Rows, number: int, log: list[Hop], why_missing: str = "") -> Story:
    """`why_missing` is the reason if there is no log of hops."""
    copies = rows.where(rows["message"] == number)
    family = _family(rows, number)
    hops = sorted((hop for hop in log if hop.message in family), key=lambda hop: hop.time_us)
    labels: dict[int, int] = {}
    counts: Counter[int] = Counter()
    for message, copy in dict.fromkeys((hop.message, hop.copy) for hop in hops):
        counts[message] += 1
        labels[copy] = counts[message]

    def whose(hop: Hop) -> str:
        parts = [f"message {hop.message}"] * (len(family) > 1) + [f"copy {labels[hop.copy]}"] * (
            counts[hop.message] > 1
        )
        return f"{', '.join(parts)}: " if parts else ""

    skipped = len(hops) - FIRST_LINES - LAST_LINES
    told = hops if skipped < 2 else hops[:FIRST_LINES] + hops[-LAST_LINES:]
    times = _clocks([hop.time_us for hop in told])
    width = 2 + max(map(len, times), default=0)
    lines = [f"{time:>{width}}  {whose(hop)}{_narrate(hop)}" for time, hop in zip(times, told, strict=True)]
    if len(told) < len(hops):
        lines.insert(FIRST_LINES, f"{'...':>{width}}  {skipped:,} more hops")
    lines.insert(0, _heading(frame, copies))
    if len(log) >= MOST_HOPS and sum(hop.event == "finished" for hop in hops) < len(copies):
        lines.append(f"The log of hops was full after {MOST_HOPS:,}, so later ones are missing.")
    for row in range(min(len(copies), LAST_LINES)):
        if why_missing:
            lines += _last_stay(copies, row)
        lines.append(" ".join(_ending(rows, copies, row)))
    if len(copies) > LAST_LINES:
        lines.append(f"There are {len(copies) - LAST_LINES:,} more copies.")
    if len(family) > 1:
        lines.append(_chain(rows, number, family))
    if why_missing:
        lines.append(f"This is what the stored result shows. The hops are missing: {why_missing}.")
    story = Story("\n".join(map(printable, lines)))
    story.hops = pd.DataFrame(
        [(hop.time_us / 1e6, labels[hop.copy], hop.event, hop.place, printable(hop.detail)) for hop in hops],
        columns=["time", "copy", "event", "place", "detail"],
    )
    if "parent" in frame:
        story.hops.insert(1, "message", [hop.message for hop in hops])
    return story


def _ancestors(rows: Rows, number: int) -> list[int]:
    """From the first, and with the message itself as the last."""
    line = [number]
    while (
        "parent" in rows.columns.arrays
        and (parent := rows["parent"][rows["message"].searchsorted(line[-1])]) >= 0
    ):
        line.append(int(parent))
    return line[::-1]


def _family(rows: Rows, number: int) -> set[int]:
    """The message, those that led to it, and those that it led to."""
    ancestors, family = _ancestors(rows, number), {number}
    if "parent" in rows.columns.arrays:
        kin = rows.where(rows["first_ancestor"] == ancestors[0])
        for message, parent in zip(kin["message"].tolist(), kin["parent"].tolist(), strict=True):
            if parent in family:  # a parent's number is lower than its child's
                family.add(message)
    return family | set(ancestors)


def _chain(rows: Rows, number: int, family: set[int]) -> str:
    ancestors = _ancestors(rows, number)
    members = rows.where(np.isin(rows["message"], list(family)))
    texts = []
    if len(ancestors) > 1:
        texts.append(
            f"It followed from message {ancestors[-2]}, in a chain that began with message {ancestors[0]}."
        )
    if later := len(family) - len(ancestors):
        texts.append(f"It led to {counted(later, 'more message')}.")
    if members.ended("pending").any():
        return " ".join([*texts, "The chain had not ended."])
    return " ".join(
        [*texts, f"The chain took {format_duration(members['end_to_end'].max())} from end to end."]
    )


def _heading(frame: pd.DataFrame, copies: Rows) -> str:
    number = int(copies["message"][0])
    id = frame["id"].iloc[int(np.searchsorted(frame["message"].to_numpy(), number))]
    published, due = _clocks([round(copies[column][0] * 1e6) for column in ("published", "due")])
    publisher = copies.name("publisher", copies["publisher"][0])
    where = f" in virtual host {copies.name('vhost', copies['vhost'][0])!r}" if "vhost" in frame else ""
    return (
        f"Message {number}{'' if pd.isna(id) else f' (id {id})'} from {publisher!r}{where}, "
        f"priority {copies['priority'][0]}, published at {published} and due at {due}."
    )


def _narrate(hop: Hop) -> str:
    place = repr(hop.place)
    match hop.event:
        case "published":
            return f"published to {exchange_phrase(hop.place)} with the key {hop.detail!r}"
        case "enqueued":
            ahead = int(hop.detail)
            return f"entered queue {place}, which {f'held {counted(ahead)}' if ahead else 'was empty'}"
        case "delayed" if hop.detail == "0":
            return f"held by {place}, and already due"
        case "delayed":
            return f"held by {place} for {span(int(hop.detail) * 1000)}"
        case "retried":
            return f"failed, and consumer {place} sent it to be retried in {span(int(hop.detail) * 1000)}"
        case "waited":
            return f"publisher {place} had waited {span(int(hop.detail))} for the broker"
        case "died":
            return _DEATHS[hop.detail].format(place)
    template = _EVENTS.get(hop.event, "{event} at {place} {bare}")
    return template.format(event=hop.event, place=place, detail=repr(hop.detail), bare=hop.detail)


def _last_stay(copies: Rows, row: int) -> list[str]:
    """The steps that a copy's row has times for."""
    queue, consumer = (
        repr(copies.name(column, copies[column][row])) if copies[column][row] >= 0 else ""
        for column in ("queue", "consumer")
    )
    steps = {
        "enqueued": f"entered queue {queue}, its last",
        "delivered": f"delivered to consumer {consumer}, as attempt {copies['attempts'][row]}",
        "started": f"started by consumer {consumer}",
        "finished": f"ended as {copies.name('outcome', copies['outcome'][row])}",
    }
    reached = [column for column in steps if copies[column][row] >= 0]
    times = _clocks([round(copies[column][row] * 1e6) for column in reached])
    return [f"  {time}  {steps[column]}" for time, column in zip(times, reached, strict=True)]


def _ending(rows: Rows, copies: Rows, row: int) -> Iterator[str]:
    """How one copy ended, and what it waited behind in its last stay."""
    outcome, queue = copies.name("outcome", copies["outcome"][row]), copies["queue"][row]
    enqueued, delivered, started = (copies[column][row] for column in ("enqueued", "delivered", "started"))
    subject = "It" if len(copies) == 1 else "A copy"
    place = f" in queue {copies.name('queue', queue)!r}" if queue >= 0 else ""
    yield f"{subject} {'was still pending' if outcome == 'pending' else f'ended as {outcome}'}{place}."
    if started >= 0:
        lateness = copies["lateness"][row]
        off = f"{format_duration(abs(lateness))} {'late' if lateness > 0 else 'early'}"
        yield (
            f"It started {off if lateness else 'on time'}, after {format_duration(delivered - enqueued)} in the queue "
            f"and {format_duration(started - delivered)} in the consumer's buffer."
        )
    if not enqueued >= 0:
        return
    until = np.fmin(np.fmin(started, copies["finished"][row]), np.inf)
    others = rows.where((rows["queue"] == queue) & (rows["message"] != copies["message"][row]))
    ahead = others.where((others["started"] < until) & ~(others["finished"] <= enqueued))
    if (ahead["finished"] <= until).any() or (len(ahead) and not started >= 0):
        priority = copies["priority"][row]
        kinds = [
            f"{count:,} {kind}"
            for count, kind in (
                (np.count_nonzero(ahead["priority"] > priority), "of higher priority"),
                (np.count_nonzero(ahead["priority"] < priority), "of lower priority"),
                (np.count_nonzero(ahead["enqueued"] > enqueued), "that arrived after it"),
            )
            if count
        ]
        among = f" ({', '.join(kinds)})" if kinds else ""
        yield (
            f"Meanwhile consumers worked on {counted(len(ahead))}{among}; "
            f"it waited last behind message {ahead['message'][ahead['started'].argmax()]}."
        )


def _clocks(times_us: list[int]) -> list[str]:
    """Exact, since the order of hops can turn on a microsecond, and all with as many decimals."""
    decimals = next(places for places in (0, 3, 6) if not any(each % 10 ** (6 - places) for each in times_us))
    texts = []
    for time_us in times_us:
        seconds, micros = divmod(abs(time_us), 10**6)
        days, seconds = divmod(seconds, 86400)
        clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        fraction = f".{micros:06}"[: decimals + 1] if decimals else ""
        texts.append(f"{'-' * (time_us < 0)}{f'{days} d ' if days else ''}{clock}{fraction}")
    return texts
