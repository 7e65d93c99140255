"""Values of AMQP field tables.

A table holds bool, int, float, Decimal, str, bytes, datetime, list, dict and None. The classes here keep a
wire type that the plain Python type would lose, because typed clients such as Java's can tell.
"""


class Long(int):
    """An integer that travels as 64 bits, however small it is."""

    __slots__ = ()  # the broker makes one for each delayed message


class Short(int):
    """An integer that travels as 16 bits."""


class Byte(int):
    """An integer that travels as 8 bits."""


class UnsignedInt(int):
    """An integer that travels as 32 bits without a sign."""


class UnsignedShort(int):
    """An integer that travels as 16 bits without a sign."""


class UnsignedByte(int):
    """An integer that travels as 8 bits without a sign."""


class Timestamp(int):
    """A timestamp too large for `datetime`, as when a client sends milliseconds for seconds."""


class Float32(float):
    """A float that travels in single precision."""
