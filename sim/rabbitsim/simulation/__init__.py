"""Plays a scenario on a broker."""

from rabbitsim.simulation.arrangement import Arrangement, arrange
from rabbitsim.simulation.collector import collecting_afterwards
from rabbitsim.simulation.runner import Operator, Progress, Run, simulate

__all__ = ["Arrangement", "Operator", "Progress", "Run", "arrange", "collecting_afterwards", "simulate"]
