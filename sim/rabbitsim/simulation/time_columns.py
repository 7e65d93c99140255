"""Memory for the time columns of a large result. Most of its cost is in getting fresh pages from the system."""

import mmap
from threading import Thread

import numpy as np
import numpy.typing as npt

TIMES = ["published", "due", "enqueued", "delivered", "started", "finished", "lateness"]
MANY_ROWS = 131_072  # from here on a second core is worth its thread


class TimeColumns:
    def __init__(self, likely_rows: int = 0) -> None:
        """The second core gets the pages while the run goes on. NumPy lets go of the interpreter for that."""
        self._values = np.empty(0)
        self._filling: Thread | None = None
        if likely_rows >= MANY_ROWS:
            self._values = _mapped(likely_rows)
            self._filling = Thread(target=self._values.fill, args=(0.0,))
            self._filling.start()

    def take(self, rows: int) -> npt.NDArray[np.float64]:
        """A row of the array for each of `TIMES`."""
        if self._filling is not None:
            self._filling.join()
        values, self._values = self._values, np.empty(0)
        return (values if len(values) == len(TIMES) * rows else _mapped(rows)).reshape(len(TIMES), rows)


def _mapped(rows: int) -> npt.NDArray[np.float64]:
    # NumPy would ask for huge pages, which a virtual machine can take several times as long to supply.
    memory = mmap.mmap(-1, 8 * len(TIMES) * rows + 1, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, count=len(TIMES) * rows)
