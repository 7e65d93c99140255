"""Fits a cost profile to measurements of a real broker."""

from rabbitsim.calibration.fitting import fit
from rabbitsim.calibration.loads import Load, Measurement, load_scenario_for, measured_figures, predict

__all__ = ["Load", "Measurement", "fit", "load_scenario_for", "measured_figures", "predict"]
