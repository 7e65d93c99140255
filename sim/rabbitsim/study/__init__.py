"""Questions that take many runs: sweeps, sizing and the comparison of delay strategies."""
