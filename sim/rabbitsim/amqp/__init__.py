"""AMQP 0-9-1: one session layer over the core, and the transports that carry its bytes."""
