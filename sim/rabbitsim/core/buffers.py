"""Fixed-size integer buffers."""

from typing import Final

from librt.vecs import extend, vec
from mypy_extensions import i64

BLOCK: Final = 4096
ZEROS: Final = vec[i64]([0] * BLOCK)


def zeros(count: i64) -> vec[i64]:
    buffer = vec[i64](capacity=count)
    while count - len(buffer) >= BLOCK:
        buffer = extend(buffer, ZEROS)
    return extend(buffer, ZEROS[: count - len(buffer)])
