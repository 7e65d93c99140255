"""Plays a scenario on a broker."""

from rabbitsim.simulation.arrangement import Arrangement, arrange
from rabbitsim.simulation.collector import collecting_afterwards
from rabbitsim.simulation.runner import Progress, Run, simulate

__all__ = ["Arrangement", "Progress", "Run", "arrange", "collecting_afterwards", "simulate"]
