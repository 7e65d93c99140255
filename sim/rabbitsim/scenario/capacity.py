"""How many messages a run can have: the fixed limit, and what fits in this process's memory."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from rabbitsim.errors import InputError
from rabbitsim.scenario.scalars import check_count

# Measured from 160, when nothing waits, to 290, when everything does.
BYTES_A_MESSAGE = 200
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_capacity(count: float) -> None:
    """Refuse now a run that would otherwise swap, or be killed without a word, after minutes."""
    check_count(count)
    check_memory(count, "messages")


def check_memory(count: float, what: str) -> None:
    if (needed := count * BYTES_A_MESSAGE) > 1e8 and needed > (room := memory_bytes()):
        raise InputError(
            f"that makes {count:,.0f} {what}, which need about {needed / 1e9:.1f} GB of memory; this process "
            f"has room for {room / 1e9:.1f} GB, or about {round(room // BYTES_A_MESSAGE, -5):,.0f} {what}"
        )


def memory_bytes() -> float:
    """The least that the machine, a container and `ulimit -v` allow, as far as the system tells."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    if (space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(space * 3 // 4)  # libraries reserve addresses that they never fill
    return min(limits)
