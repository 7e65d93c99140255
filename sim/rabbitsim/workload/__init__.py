"""Scripted publishers, consumers and faults."""
