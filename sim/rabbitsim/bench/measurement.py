"""One phase of one subject, in one case at one size."""

from statistics import median
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


def full_name(case: str, size: int, subject: str) -> str:
    return f"{case}/{size}/{subject}"


class Measurement(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    suite: str
    case: str
    size: PositiveInt
    subject: str
    phase: str
    operations: PositiveInt
    seconds: Annotated[list[PositiveFloat], Field(min_length=1)]
    """One for each repeat."""
    figures: dict[str, float] = {}
    """Those of p50_ns, p99_ns, worst_ns, bytes_each, peak_mb and file_mb that apply."""

    @property
    def name(self) -> str:
        return full_name(self.case, self.size, self.subject)

    @property
    def median_s(self) -> float:
        return median(self.seconds)

    @property
    def each_s(self) -> float:
        return self.median_s / self.operations

    @property
    def spread(self) -> float | None:
        """From the fastest repeat to the slowest, as a share of the median."""
        return (max(self.seconds) - min(self.seconds)) / self.median_s if len(self.seconds) > 1 else None
