"""Keeps Python's cycle collector out of a run, and has it free the broker afterwards."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 500_000  # new objects between collections


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """A run with many queues or routes makes millions of objects that stay alive, and sweeping them doubles its time.

    A broker is a web of cycles that holds its ledger. On a function that keeps none, this frees it on return: it is
    still young then, so the rest of the program need not be swept.
    """
    young, *older = gc.get_threshold()
    if not (gc.isenabled() and 0 < young < RARELY):  # it is nested, or the user has other plans
        yield
        return
    gc.set_threshold(RARELY, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
        gc.collect(1)
