"""Time rabbitsim on this machine, beside what an engineer would use instead."""

from rabbitsim.bench.report import Report, load
from rabbitsim.bench.runner import run

__all__ = ["Report", "load", "run"]
