"""Plays a scenario on a broker."""

from rabbitsim.simulation.runner import Progress, Run, simulate

__all__ = ["Progress", "Run", "simulate"]
