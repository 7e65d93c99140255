"""Keeps findings short however large the topology is."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rabbitsim.errors import shown
from rabbitsim.findings import Finding

MOST_ALIKE = 100


def listed(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    words = [shown(name) for name in names[:most]]
    if len(names) > most:
        words.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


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
            evidence = f"{first.evidence} The same kind of finding holds for {listed(names[1:])}."
            first = replace(first, evidence=evidence, count=len(names), details={"objects": names})
        kept.append(first)
    return kept
