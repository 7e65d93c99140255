"""Workers for a real broker, where pika blocks on a socket and so each needs a thread."""

import ctypes
import sys
import threading
import time
from functools import partial
from traceback import walk_stack

import pika

from rabbitsim.amqp.pika_adapter import cut_off
from rabbitsim.testing.workers import Failures, Stop, Worker

_START_S = 10.0
_STILL_S = 0.1  # at one line for this long, outside pika, a worker is taken to be waiting
_STOP_S = 0.25  # one that is in `time.sleep` ends when that does


class ThreadWorker(Worker):
    def __init__(self, work: "partial[object]", failures: Failures) -> None:
        super().__init__(work, failures)
        self.connections: list[pika.BlockingConnection] = []
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def start(self) -> None:
        """Return when the worker first waits, so that what it declares exists."""
        self._thread.start()
        give_up_s = time.monotonic() + _START_S
        previous = None
        while (frame := sys._current_frames().get(self._thread.ident or 0)) and time.monotonic() < give_up_s:
            stack = [(caller.f_code.co_name, line) for caller, line in walk_stack(frame)]
            names = {name for name, _ in stack}
            in_a_request = names & {"_flush_output", "_create_connection"}
            if "process_data_events" in names or (stack == previous and not in_a_request):
                return
            previous = stack
            self._thread.join(_STILL_S / 10 if in_a_request else _STILL_S)

    def stop(self) -> None:
        # It has to end: left to reconnect after the test, it would reach the host that it names.
        self._stopping = True
        if self.is_current:
            raise Stop
        if self.is_alive:
            ident = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(Stop))
        self._drop_connections()  # which also wakes it: the exception comes only when Python code runs
        self._thread.join(_STOP_S)

    def _run(self) -> None:
        try:
            super()._run()
        except BaseException:  # the test is given it
            self._drop_connections()

    def _drop_connections(self) -> None:
        while self.connections:
            cut_off(self.connections.pop())
