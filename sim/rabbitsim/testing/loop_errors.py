"""Exceptions that escape a callback or a task of an event loop. asyncio and the clients only log them."""

import asyncio
import inspect
import sys
from asyncio import BaseEventLoop
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import wraps
from traceback import walk_tb
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from pika.adapters import BaseConnection

from rabbitsim.testing.workers import Failures
from rabbitsim.virtual_time.network import AMQP_PACKAGES
from rabbitsim.virtual_time.patching import StandIn, replaced
from rabbitsim.virtual_time.scheduler import Scheduler
from rabbitsim.virtual_time.tasks import Process, current

__tracebackhide__ = True

CLIENT_PACKAGES = AMQP_PACKAGES | {"kombu", "aio_pika"}
_FRAMEWORKS = {"pamqp", "faststream", "taskiq", "taskiq_aio_pika", "anyio", "tornado", "twisted"}
_NOT_THE_USERS = CLIENT_PACKAGES | _FRAMEWORKS | sys.stdlib_module_names | {"rabbitsim"}
_MARK = "_rabbitsim_dealt_with"  # on the exception itself, which cannot be a weak key


class LoopErrors:
    """Fails the test with each, unless it led to a rejection or only says that the connection is gone."""

    def __init__(self, scheduler: Scheduler, failures: Failures, clean_ups: ExitStack) -> None:
        self._scheduler = scheduler
        self._failures = failures
        self._clean_ups = clean_ups
        self._owners: WeakKeyDictionary[BaseEventLoop, Process | None] = WeakKeyDictionary()
        self._tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._watched: set[str] = set()
        self._token = object()

    def watch_loops(self) -> None:
        create_task, tell = BaseEventLoop.create_task, BaseEventLoop.call_exception_handler
        lose_connection = BaseConnection._proto_connection_lost

        def noting(loop: BaseEventLoop, *arguments: Any, **named: Any) -> Any:
            made = create_task(loop, *arguments, **named)
            if thread := current():
                self._owners[loop] = thread.process
                self._tasks.add(made)
            return made

        def telling(loop: BaseEventLoop, context: dict[str, Any]) -> None:
            if "handle" in context and (thread := current()):
                self._owners[loop] = thread.process
            # If the loop is not known, the collector has found a task of an earlier test.
            if loop in self._owners and not _is_a_clients_own(context.get("future") or context.get("task")):
                self._judge_if_users(context.get("exception"), self._owners[loop])
            tell(loop, context)

        def losing(connection: BaseConnection, error: BaseException | None) -> None:
            # pika's asynchronous connections take a callback's exception for a fault of the socket.
            if thread := current():
                self._judge_if_users(error, thread.process)
            lose_connection(connection, error)

        stand_ins = [
            StandIn(BaseEventLoop, "create_task", noting),
            StandIn(BaseEventLoop, "call_exception_handler", telling),
            StandIn(BaseConnection, "_proto_connection_lost", losing),
        ]
        self._clean_ups.enter_context(replaced(stand_ins))

    def watch_clients(self) -> None:
        """Called at each connection, since a test may import its client late."""
        for name, stand_ins in (("aiormq", self._in_aiormq), ("aio_pika", self._in_aio_pika)):
            if name not in self._watched and (module := sys.modules.get(name)):
                self._watched.add(name)
                self._clean_ups.enter_context(replaced(stand_ins(module)))

    def judge_unawaited(self, process: Process | None = None) -> None:
        """At the end of `process`, or else of the test. asyncio never tells of a failed task that the code keeps."""
        for task in list(self._tasks):
            unseen: Any = task
            owner = self._owners.get(unseen.get_loop())
            if unseen._log_traceback and process in (None, owner) and not _is_a_clients_own(task):
                self._judge_if_users(unseen._exception, owner)

    def _in_aiormq(self, aiormq: Any) -> list[StandIn]:
        consume = aiormq.Channel.basic_consume

        @wraps(consume)
        async def consuming(channel: Any, queue: str, consumer_callback: Any, **named: Any) -> Any:
            handle, thread = aiormq.tools.awaitable(consumer_callback), current()

            async def handling(message: Any) -> Any:
                try:
                    return await handle(message)
                except BaseException as error:
                    self._judge(error, thread.process if thread else None)
                    raise

            return await consume(channel, queue, handling, **named)

        rejections = [self._rejecting(aiormq.Channel, name) for name in ("basic_reject", "basic_nack")]
        return [StandIn(aiormq.Channel, "basic_consume", consuming), *rejections]

    def _in_aio_pika(self, aio_pika: Any) -> list[StandIn]:
        """These do not get as far as aiormq if the channel has closed."""
        return [
            self._rejecting(aio_pika.message.ProcessContext, "__aexit__"),
            self._rejecting(aio_pika.IncomingMessage, "reject"),
            self._rejecting(aio_pika.IncomingMessage, "nack"),
        ]

    def _rejecting(self, owner: type, name: str) -> StandIn:
        """The exception that is being handled when this method is called has had its answer."""
        reject: Callable[..., Awaitable[Any]] = getattr(owner, name)

        @wraps(reject)
        async def rejecting(*arguments: Any, **named: Any) -> Any:
            error = sys.exception()
            if isinstance(error, Exception) and not isinstance(error, AssertionError):
                vars(error)[_MARK] = self._token
            return await reject(*arguments, **named)

        return StandIn(owner, name, rejecting)

    def _judge_if_users(self, error: BaseException | None, process: Process | None) -> None:
        # The servers and proxies that a test starts in its own loop end like this when their peer goes.
        is_hang_up = process is None and isinstance(error, ConnectionResetError | BrokenPipeError)
        if error is not None and not is_hang_up and not _NOT_THE_USERS.issuperset(_packages(error)):
            self._judge(error, process)

    def _judge(self, error: BaseException, process: Process | None) -> None:
        is_over = self._scheduler.closing or (process is not None and process.killed)
        if is_over or vars(error).get(_MARK) is self._token or _only_ends_the_work(error):
            return
        vars(error)[_MARK] = self._token
        if not self._failures.any_waits:  # the same bug usually comes with every message
            place = f"the worker {process.name}" if process else "the test's event loop"
            error.add_note(f"This escaped a callback or a task in {place}. In production it is only logged.")
            self._failures.interrupt(error)


def _packages(error: BaseException) -> list[str]:
    """Those of the frames that it has passed through, the one that raised it last."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return [name.partition(".")[0] for name in names]


def _is_a_clients_own(future: "asyncio.Future[Any] | None") -> bool:
    """A client ends its own tasks and futures with the very exception that the user's code gets, and may catch."""
    if isinstance(future, asyncio.Task):
        if (code := getattr(future.get_coro(), "cr_code", None)) is None:
            return True  # a generator, with which Python 3.11 wraps a client's awaitable
        package = getattr(inspect.getmodule(code), "__name__", "").partition(".")[0]
        return package in CLIENT_PACKAGES or code.co_name == "_wrap_awaitable"
    if future is None or type(future) is not asyncio.Future:
        return False
    error = future._exception
    return error is None or "concurrent" not in _packages(error)  # else it is from `run_in_executor`


def _only_ends_the_work(error: BaseException) -> bool:
    """A cancellation, or a client's word that its connection or channel is gone. Then the message comes again."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_only_ends_the_work, error.exceptions))
    if isinstance(error, asyncio.CancelledError | GeneratorExit | SystemExit | KeyboardInterrupt):
        return True
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if not kinds.isdisjoint({"AMQPConnectionError", "ChannelInvalidStateError", "ChannelWrongStateError"}):
        return True
    raiser = next((name for name in reversed(_packages(error)) if name not in sys.stdlib_module_names), "")
    is_bare = type(error) in (Exception, RuntimeError)  # as aiormq ends the calls that wait for an answer
    return raiser in CLIENT_PACKAGES and (is_bare or isinstance(error, ConnectionError))
