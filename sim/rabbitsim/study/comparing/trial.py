"""The run of a comparison under one strategy, and what speaks against it."""

from dataclasses import dataclass
from typing import Any

from rabbitsim.core import VERSIONS
from rabbitsim.results.display import verdict_text
from rabbitsim.study.comparing.safety import Harm
from rabbitsim.study.comparing.variants import Variant

PERCENTILES = ["p50", "p90", "p99", "max"]


def failure(summary: dict[str, Any]) -> str:
    """Why a run does not pass, as a clause that begins with "it" or "its"."""
    if summary["cut_short"]:
        return f"its run was cut short, with the finding {summary['cut_short']}"
    return f"it fails {' and '.join(verdict_text(each) for each in summary['expectations'] if not each['passed'])}"


@dataclass(frozen=True)
class Trial:
    """The run under one strategy."""

    name: str
    summary: dict[str, Any]
    passed: bool
    """Whether it meets every `expect:` line."""
    harm: Harm
    versions: list[str]
    """The broker versions that support it."""
    needs: list[str]
    """What it takes besides the broker."""
    notes: list[str]
    """Those of its run, and the settings that the comparison changed."""
    limits: list[str]
    """What operator policies do to its queues."""
    replicated: bool
    """Whether it has no wait queue that lives on one node."""
    variant: Variant

    @property
    def safe(self) -> bool:
        return not self.harm.phrases

    @property
    def lasts(self) -> bool:
        """Whether the newest RabbitMQ can run it."""
        return VERSIONS[-1] in self.versions

    @property
    def cost(self) -> tuple[bool, bool, bool, int, int]:
        """What must run outside the broker weighs most, then a single copy, warnings, and the broker's work."""
        warned = any(finding.severity == "warning" for finding in self.harm.findings)
        return (
            bool(self.needs),
            not self.replicated,
            warned,
            self.summary["writes"],
            self.summary["peak_queues"],
        )

    @property
    def objection(self) -> str:
        """Why it cannot be recommended, or nothing."""
        if not self.safe:
            return " ".join([f"It is not safe: {'; '.join(self.harm.phrases)}.", *self.limits])
        return "" if self.passed else f"I{failure(self.summary)[1:]}."

    @property
    def row(self) -> dict[str, Any]:
        """`lost` counts the copies that ended without being acked, or else those that never arrived."""
        summary, outcomes = self.summary, self.summary["outcomes"]
        return {
            **{name: summary["lateness"][name] for name in PERCENTILES},
            "early": summary["early"],
            "late": summary["late"],
            "lost": max(summary["copies"] - outcomes["acked"] - outcomes["pending"], self.harm.lost),
            "duplicated": self.harm.duplicated,
            "peak_delayed": summary["peak_delayed"],
            "peak_queues": summary["peak_queues"],
            "writes_per_message": summary["writes_per_message"],
            "versions": self.versions,
            "safe": self.safe,
            "passed": self.passed,
        }

    @property
    def remarks(self) -> list[str]:
        """What neither the table nor the conclusion shows."""
        found = ", ".join(
            f"{code} ({count:,})" for code, count in self.summary["finding_counts"].items() if count
        )
        pending = self.summary["outcomes"]["pending"]
        return [
            *self.notes,
            *(self.limits if self.safe else []),
            *(f"It needs {need}." for need in self.needs),
            *([f"Findings: {found}."] if found else []),
            *([f"Still pending at the end: {pending:,}."] if pending else []),
            *self.summary["profile"]["out_of_range"],
        ]
