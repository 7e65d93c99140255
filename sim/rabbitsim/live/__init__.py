"""Work on a real broker: calibrating a profile and verifying a scenario."""
