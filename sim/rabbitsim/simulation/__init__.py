"""Plays a scenario on a broker."""

from rabbitsim.simulation.arrangement import Arrangement, arrange
from rabbitsim.simulation.runner import Operator, Progress, Run, simulate

__all__ = ["Arrangement", "Operator", "Progress", "Run", "arrange", "simulate"]
