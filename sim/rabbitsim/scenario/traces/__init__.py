"""Traces: CSV files, Parquet files and DataFrames with one message a row."""

from rabbitsim.scenario.traces.clock import Clock, open_traces
from rabbitsim.scenario.traces.trace import NEVER, Trace

__all__ = ["NEVER", "Clock", "Trace", "open_traces"]
