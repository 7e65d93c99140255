"""What an engineer would use instead of rabbitsim."""
