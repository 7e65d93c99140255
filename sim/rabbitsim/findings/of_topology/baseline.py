"""A baseline: the findings that a team knows of, so that `check` fails only on new ones."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rabbitsim.errors import InputError, shown
from rabbitsim.files.text import read_json
from rabbitsim.findings import Code, Finding
from rabbitsim.wording import listed

FORMAT = 1
LARGEST_MB = 200


class Entry(NamedTuple):
    """What stays the same in a finding when the wording or the rest of the file changes."""

    vhost: str
    code: str
    severity: str
    object: str
    concerns: str = ""
    """One of the queues or exchanges, if the finding is about what a policy does to several."""


def entries_of(finding: Finding) -> list[Entry]:
    kind, objects = (finding.vhost or "", finding.code, finding.severity), finding.details.get("objects", ())
    if objects and "policy" not in finding.details:
        return [Entry(*kind, name) for name in objects]
    return [Entry(*kind, finding.object, name) for name in objects or [""]]


def baseline_text(entries: Iterable[Entry]) -> str:
    """Sorted, with a line for each entry, so that a review shows what was added."""
    lines = ",\n".join(
        json.dumps({key: value for key, value in entry._asdict().items() if value or key != "concerns"})
        for entry in sorted(entries)
    )
    return f'{{"format": {FORMAT}, "known_findings": [\n{lines}\n]}}\n'


def read_baseline(path: Path) -> Counter[Entry]:
    remedy = "`check --write-baseline FILE` writes a baseline"
    document = read_json(path, LARGEST_MB, remedy)
    try:
        version, entries = document["format"], document["known_findings"]
        known = Counter(Entry(**entry) for entry in entries) if version == FORMAT else None
    except (KeyError, TypeError):
        raise InputError(
            f"{path}: this is not a baseline, which has `format` and `known_findings`, and in each finding only "
            f"the keys {', '.join(Entry._fields)}; {remedy}"
        ) from None
    if known is None:
        raise InputError(f"{path}: format {shown(version)}: this rabbitsim reads format {FORMAT}")
    return known


def unknown(findings: Iterable[Finding], known: Counter[Entry]) -> list[Finding]:
    """What the baseline lacks: of a grouped finding, only the new objects. Each entry covers one finding."""
    left, new = known.copy(), []
    for finding in findings:
        entries = entries_of(finding)
        lacking = [entry for entry in entries if left[entry] <= 0]
        # A cycle is one thing: it cannot be told without the queues that were in it before.
        if lacking == entries or (lacking and finding.code == Code.DEAD_LETTER_CYCLE):
            new.append(finding)
        elif lacking:
            new.append(_only_about(lacking, finding))
        left.subtract(entries)
    return new


def _only_about(entries: list[Entry], grouped: Finding) -> Finding:
    names = [entry.concerns or entry.object for entry in entries]
    return replace(
        grouped,
        object=entries[0].object,
        count=len(names),
        evidence=grouped.evidence.replace(listed(grouped.details["objects"]), listed(names), 1),
        details=grouped.details | {"objects": names},
    )
