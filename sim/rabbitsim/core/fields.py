"""Values of AMQP field tables.

A table holds bool, int, float, Decimal, str, bytes, datetime, list, dict and None. The classes here keep a
wire type that the plain Python type would lose, because typed clients such as Java's can tell.
"""


class Long(int):
    """An integer that travels as 64 bits, however small it is."""
