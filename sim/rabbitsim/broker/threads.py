"""Tells whether the user's other threads are still at work.

A handler that passes its job to a thread acks a few real milliseconds later. If virtual time moved on
meanwhile, the acknowledgement timeout would come first. Python cannot be asked whether a thread is blocked,
so this looks at where each one stands.
"""

import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

PATIENCE_S = 5.0  # real seconds; a thread that is busy for longer is taken to be about other business
_BLOCKING = {
    ("selectors", "select"),
    ("socket", "accept"),
    ("threading", "join"),
    ("threading", "_wait_for_tstate_lock"),
}


def _place(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name


def _at_rest(frame: FrameType) -> bool:
    place = _place(frame)
    if place == ("concurrent.futures.thread", "_worker"):
        return bool(frame.f_locals["work_queue"].empty())
    if place == ("threading", "wait"):  # on a Condition, which takes a waiter off its list to notify it
        names = frame.f_locals
        return "waiter" in names and names["waiter"] in names["self"]._waiters
    return place in _BLOCKING


def _on_a_timer(frame: FrameType) -> bool:
    return _place(frame) == ("threading", "wait") and frame.f_locals.get("timeout") is not None


def is_pooled(thread: threading.Thread) -> bool:
    """Whether it belongs to a `ThreadPoolExecutor`, which may have given it any name."""
    return getattr(getattr(thread, "_target", None), "__module__", "") == "concurrent.futures.thread"


class OtherThreads:
    """The threads started since this object was made, and those of thread pools, which outlive a test."""

    def __init__(self) -> None:
        self._ignored = {t for t in threading.enumerate() if not is_pooled(t)}

    def includes_caller(self) -> bool:
        return threading.current_thread() not in self._ignored

    def wait_until_at_rest(self) -> None:
        """Return when every thread has ended or is waiting to be told something."""
        if threading.active_count() > 1:
            self._wait_while(lambda frame: not _at_rest(frame))

    def wait_for_timers(self, happened: Callable[[], bool]) -> bool:
        """Give threads that wait on real time, as `threading.Timer` does, a chance to bring on `happened`."""
        self._wait_while(lambda frame: not happened() and (_on_a_timer(frame) or not _at_rest(frame)))
        return happened()

    def _wait_while(self, busy: Callable[[FrameType], bool]) -> None:
        give_up = time.perf_counter() + PATIENCE_S
        while threads := set(threading.enumerate()) - self._ignored - {threading.current_thread()}:
            frames = sys._current_frames()
            working = {t for t in threads if t.ident in frames and busy(frames[t.ident])}
            if not working:
                return
            if time.perf_counter() > give_up:
                self._ignored |= working
            time.sleep(0.0002)
