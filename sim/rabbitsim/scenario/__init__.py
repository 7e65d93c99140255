"""Scenarios: their file format, their traces, and the traffic that they describe."""

from rabbitsim.scenario.load import bundled, load_scenario
from rabbitsim.scenario.model import Scenario

__all__ = ["Scenario", "bundled", "load_scenario"]
