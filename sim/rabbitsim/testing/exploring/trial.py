"""One run of a test: notes its workers' steps, and makes the run's fault at one of them."""

from __future__ import annotations

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from rabbitsim.amqp import methods
from rabbitsim.amqp.codec import Reader
from rabbitsim.amqp.session import Session
from rabbitsim.amqp.steps import Piece, Steps
from rabbitsim.broker.channel import Channel
from rabbitsim.core import LOST, NEVER
from rabbitsim.testing.exploring.faults import Fault, Place
from rabbitsim.testing.exploring.story import Story
from rabbitsim.testing.loop_errors import CLIENT_PACKAGES
from rabbitsim.testing.simulated import SimulatedBroker
from rabbitsim.testing.workers import Worker
from rabbitsim.virtual_time.clocks import Calendar
from rabbitsim.virtual_time.network import Call
from rabbitsim.virtual_time.pipes import SessionPipe
from rabbitsim.virtual_time.tasks import Process, Task
from rabbitsim.virtual_time.threads import start_in_turn

__tracebackhide__ = True


class FaultTrial:
    """What a run is given, and what it finds."""

    def __init__(self, fault: Fault | None) -> None:
        self.fault = fault
        self.places: list[Place] = []
        self.story: Story | None = None  # once the fault has happened


class _Tap(SessionPipe):
    """A worker's connection. `at(tap, piece, when)` may cut it."""

    def __init__(self, *arguments: Any, worker: Worker, at: Callable[[_Tap, Piece, str], None]) -> None:
        super().__init__(*arguments)
        self.worker = worker
        self.process = worker.process
        self.consumes = self.confirms = False
        self.acks = True
        self._at = at
        self._sent, self._received = Steps("client"), Steps("broker")

    def _pass_on(self, data: bytes) -> None:
        for piece in self._sent.feed(data):
            self._note_mode(piece.data)
            if piece.step:
                self._at(self, piece, "before")
            if self.session.closed:
                return
            self.session.receive(piece.data)
            if piece.step:
                self._at(self, piece, "after")

    def _take(self) -> bytes:
        passed = []
        was_closed = self.session.closed
        for piece in self._received.feed(self.session.take_output()):
            if piece.step:
                self._at(self, piece, "before")
            if self.session.closed and not was_closed:
                break
            passed.append(piece.data)
            if piece.step:
                self._at(self, piece, "after")
        return b"".join(passed)

    def _note_mode(self, frame: bytes) -> None:
        method = int.from_bytes(frame[7:11])
        if method == methods.CONFIRM_SELECT:
            self.confirms = True
        elif method == methods.BASIC_CONSUME:
            self.consumes, self.acks = True, not _fields(frame)[4]
        elif method == methods.BASIC_GET:
            self.consumes, self.acks = True, not _fields(frame)[2]


class _TestsOwn(SessionPipe):
    """The test only sets the scene, so what it publishes counts as confirmed."""

    before_send: Callable[[], None]

    def _pass_on(self, data: bytes) -> None:
        self.before_send()
        super()._pass_on(data)


class BrokerOnTrial(SimulatedBroker):
    def __init__(self, calendar: Calendar, trial: FaultTrial, **settings: Any) -> None:
        super().__init__(calendar, **settings)
        self._trial = trial
        self._counts: Counter[tuple[str, int]] = Counter()
        self._taps: list[_Tap] = []
        self._sessions: list[Session] = []
        self._delivered: dict[tuple[_Tap, int], bytes] = {}  # by delivery tag
        self._subject: bytes | None = None  # the message whose delivery or ack the fault came at
        self._last_delivery: dict[_Tap, Piece] = {}
        self._waits: dict[Task, int] = {}  # the deadline of each thread's last
        self._close_instant = self._timeline.close_instant
        self._timeline.close_instant = self._at_rest  # type: ignore[method-assign]
        self._cut: list[_Tap] = []  # by the fault
        self._doomed: Process | None = None  # it is killed at its next step, if it does not wait before

    def _at_rest(self) -> bool:
        """Before time passes: each new wait of a worker that has a message is a place to kill it."""
        trial = self._trial
        if trial.story is None and not self._holds_nothing_unacked():
            for task in list(self._scheduler.tasks.values()):
                tap = next((each for each in self._last_delivery if each.process is task.process), None)
                if tap is None or task.hope_us == NEVER or tap.worker.only_polls_in(task):
                    continue
                if self._waits.get(task) != task.hope_us:
                    self._waits[task] = task.hope_us
                    self._reach(tap, self._last_delivery[tap], "wait", "during")
                if trial.story is not None:
                    return True
        return self._close_instant()

    def channel(self, name: str | None = None, *, node: int = 1, vhost: str | None = None) -> Channel:
        channel = super().channel(name, node=node, vhost=vhost)
        self.cluster.connections[-1].assume_confirms()
        return channel

    def _start(self, worker: Worker) -> Worker:
        worker.on_end = partial(self._supervise, worker)
        return super()._start(worker)

    def _new_pipe(self, session: Session, call: Call) -> SessionPipe:
        self._sessions.append(session)
        arguments = session, self._driver, self._stalls, self._end_loop
        worker = next((each for each in self._workers if each.process is call.task.process), None)
        if worker is None:
            pipe = _TestsOwn(*arguments)
            pipe.before_send = partial(self._assume_confirms, session)
            return pipe
        if self._trial.story is not None and any(tap.worker is worker for tap in self._cut):
            self._trial.story.reconnected = True
        self._taps.append(tap := _Tap(*arguments, worker=worker, at=self._at_step))
        return tap

    def _assume_confirms(self, session: Session) -> None:
        for connection in self.cluster.connections:
            if connection.name == session.name:
                connection.assume_confirms()

    def _at_step(self, tap: _Tap, piece: Piece, when: str) -> None:
        trial = self._trial
        if tap.process is self._doomed and piece.step in ("publish", "ack"):
            self._kill(tap.process)
        if trial.story is not None:
            if when == "after" and piece.step == "delivery" and _is_redelivery(piece):
                trial.story.redeliveries += 1
                trial.story.came_again |= _body(piece) == self._subject
            return
        if piece.step == "delivery":
            self._delivered[tap, piece.tag] = _body(piece)
            self._last_delivery[tap] = piece
        self._reach(tap, piece, str(piece.step), when)

    def _reach(self, tap: _Tap, piece: Piece, step: str, when: str) -> None:
        trial = self._trial
        key = step, self._workers.index(tap.worker) + 1
        self._counts[key] += when != "after"
        place = Place(key[0], self._counts[key], key[1])
        if when != "after":
            trial.places.append(place)
        if trial.fault is not None and (trial.fault.when, trial.fault.place) == (when, place):
            trial.story = Story(trial.fault, piece, tap.worker.name, self.now, tap.confirms, tap.acks)
            self._subject = self._delivered.get((tap, piece.tag))
            try:
                self._make(trial.story, tap)
            except Exception as error:
                # The client would take it for a lost connection, and the test might pass.
                self._failures.interrupt(error)

    def _make(self, story: Story, tap: _Tap) -> None:
        kind, when, place = story.fault
        self._cut = [each for each in self._taps if not each.session.closed] if kind == "crash" else [tap]
        if kind == "kill":
            self._restart(tap.worker)
            if when != "during" and (when, place.step) != ("after", "delivery"):
                self._kill(tap.process)
            self._doomed = tap.process
            return
        in_flight = story.piece.data if (when, place.step) == ("before", "publish") else b""
        with self._operating(kind) as cluster:
            if kind == "drop":
                tap.session.drop(in_flight)
                return
            lost = list(cluster.ledger.outcomes()).count(LOST)
            cut = {session.name for session in self._sessions if not session.survives_reset}
            cluster.crash(spared=[each for each in cluster.connections if each.name not in cut])
            cluster.start()
            story.lost_in_crash = list(cluster.ledger.outcomes()).count(LOST) - lost

    def _supervise(self, worker: Worker, error: BaseException | None) -> bool:
        """Start a worker again that the fault has ended, if it can tell that its work is not done."""
        story = self._trial.story
        cut = [tap for tap in self._cut if tap.process is worker.process]
        if story is None or not cut or story.fault.kind == "kill" or self._scheduler.closing:
            return False
        if error is None:
            has_reconnected = self._last_tap(worker) not in cut
            starts_again = any(tap.consumes for tap in cut) and not has_reconnected
        else:
            starts_again = _is_about_connection(error) and any(tap.consumes or tap.confirms for tap in cut)
        ending = "returned" if error is None else f"ended with {type(error).__name__}"
        if starts_again:
            story.endings.append(f"The worker {ending}, and was started again.")
            self._restart(worker)
        elif error is not None:
            story.endings.append(f"The worker {ending}.")
        return starts_again

    def _last_tap(self, worker: Worker) -> _Tap:
        return next(tap for tap in reversed(self._taps) if tap.worker is worker)

    def _restart(self, worker: Worker) -> None:
        """From a thread of its own, which gets its turn when the worker next waits or has ended."""

        def supervise() -> None:
            self._kill(worker.process)
            if not (worker.was_stopped or self._scheduler.closing):
                worker.start_again(self._network.task())

        start_in_turn(threading.Thread(target=supervise, name="supervisor"), self._network.task(), None)


def _fields(frame: bytes) -> list[Any]:
    end = methods.FRAME_PREFIX_BYTES + int.from_bytes(frame[3:7])
    return Reader(frame, 11, end).method_fields(int.from_bytes(frame[7:11]))


def _body(piece: Piece) -> bytes:
    """A message's frames after its method and its header, which change from one delivery to the next."""
    position = 0
    for _ in range(2):
        position += methods.FRAME_OVERHEAD_BYTES + int.from_bytes(piece.data[position + 3 : position + 7])
    return piece.data[position + 3 :]


def _is_redelivery(piece: Piece) -> bool:
    return bool(_fields(piece.data)[2 if piece.method == "deliver" else 1])


def _is_about_connection(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_about_connection, error.exceptions))
    packages = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    return isinstance(error, OSError | asyncio.CancelledError) or not packages.isdisjoint(CLIENT_PACKAGES)
