"""Fixed-size integer buffers."""

from librt.vecs import vec
from mypy_extensions import i64


def zeros(count: i64) -> vec[i64]:
    return vec[i64](memoryview(bytes(8 * count)).cast("q"))
