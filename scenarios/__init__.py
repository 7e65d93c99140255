"""The scenarios that ship with rabbitsim."""
