"""Plays a scenario on a real broker, and sets the result beside the simulator's."""
