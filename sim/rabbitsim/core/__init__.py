"""The broker: a state machine on integer microseconds, with no I/O."""
