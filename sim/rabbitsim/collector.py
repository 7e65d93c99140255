"""Keeps Python's cycle collector out of a run, and has it free the broker afterwards."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """A run with many queues or routes makes millions of objects that stay alive, and sweeping them doubles its time.
    So whatever a run discards, such as queues and channels, must be left without cycles.

    A broker is a web of cycles that holds its ledger. On a function that keeps none, this frees it on return: it is
    still young then, so the rest of the program need not be swept.
    """
    if not gc.isenabled():  # it is nested, or the user has other plans
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect(1)
