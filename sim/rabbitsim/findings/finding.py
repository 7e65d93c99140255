"""A finding: something that went wrong in a run, or that would on a broker with these definitions."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from rabbitsim.wording import in_vhost, listed

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
MOST_ALIKE = 100


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What went wrong, where, how often, and what to do about it."""

    code: str
    """The kind of problem, such as `head-of-line-blocking`."""
    severity: Severity
    object: str
    """The name of the queue, exchange, policy, publisher or consumer that it is about."""
    evidence: str
    remedy: str
    count: int = 1
    """How many messages it harmed or, if it is about the topology alone, how many objects it concerns."""
    example: int | None = None
    """The number of one harmed message, for `Result.explain`."""
    vhost: str | None = None
    """For an object from a definitions file, and in a run with several virtual hosts."""
    details: dict[str, Any] = field(default_factory=dict, hash=False)
    """The figures behind the evidence, as plain JSON values."""

    def __post_init__(self) -> None:
        # Checks give a `Code`, and users get plain text.
        super().__setattr__("code", str(self.code))

    def to_dict(self) -> dict[str, Any]:
        """The form that JSON output and summaries hold."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Finding":
        return cls(**data)

    def __str__(self) -> str:
        return f"{self.severity} {self.code} ({self.object}{in_vhost(self.vhost)}): {self.evidence} {self.remedy}"


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """By severity, and otherwise in the order given."""
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def folded(findings: Iterable[Finding]) -> list[Finding]:
    """Past the first hundred with one code and remedy, the rest become one finding that lists their objects."""
    kept = []
    seen: Counter[tuple[object, ...]] = Counter()
    rest: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        kind = finding.code, finding.severity, finding.remedy
        seen[kind] += 1
        if seen[kind] <= MOST_ALIKE:
            kept.append(finding)
        else:
            rest.setdefault(kind, []).append(finding)
    for first, *others in rest.values():
        if others:
            names = [first.object, *(finding.object for finding in others)]
            evidence = f"{first.evidence} The same kind of finding applies to {listed(names[1:])}."
            first = replace(first, evidence=evidence, count=len(names), details={"objects": names})
        kept.append(first)
    return kept
