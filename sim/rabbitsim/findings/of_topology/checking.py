"""Check a definitions file against a broker version, with no traffic."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rabbitsim.collector import collecting_afterwards
from rabbitsim.core import Cluster, Rules, rules_for
from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.files.outputs import write_file
from rabbitsim.findings import SEVERITIES, Finding, Severity, folded, worst_first
from rabbitsim.findings.importing import import_finding
from rabbitsim.findings.of_topology import check_topology
from rabbitsim.findings.of_topology.baseline import Entry, baseline_text, entries_of, read_baseline, unknown
from rabbitsim.topology import DefinitionsSource, Remark, Topology, left_out, load, read_definitions

FORMAT = 1


@dataclass(frozen=True)
class CheckResult:
    """What `check` found, worst first. `counts` are the entries in the file, including those left out."""

    source: str
    version: str
    counts: dict[str, int]
    findings: list[Finding]
    """Those that are not in the baseline."""
    fail_on: Severity
    known: int
    """How many findings the baseline covers."""
    resolved: int
    """How many of the baseline's entries are no longer found."""
    _entries: list[Entry] = field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether no finding is as severe as `fail_on`."""
        failing = SEVERITIES[: SEVERITIES.index(self.fail_on) + 1]
        return all(finding.severity not in failing for finding in self.findings)

    def save_baseline(self, path: str | os.PathLike[str]) -> None:
        """Write all that was found, known or new, as a baseline for later checks."""
        write_file(Path(path), baseline_text(self._entries))

    def to_dict(self) -> dict[str, Any]:
        """What `rabbitsim check --json` prints."""
        return {
            "format": FORMAT,
            "source": self.source,
            "version": self.version,
            "passed": self.passed,
            "fail_on": self.fail_on,
            "known": self.known,
            "resolved": self.resolved,
            "counts": self.counts,
            "findings": [finding.to_dict() for finding in self.findings],
        }


@collecting_afterwards()
def check(
    definitions: DefinitionsSource,
    version: str = "4.2",
    vhost: str | None = None,
    *,
    metadata_store: str | None = None,
    baseline: str | os.PathLike[str] | None = None,
    fail_on: Severity = "error",
) -> CheckResult:
    """Find what RabbitMQ `version` would refuse in a definitions file, and what would lose messages.

    `definitions` is a path or the parsed JSON. Every virtual host is checked unless `vhost` picks one. Findings that
    are in the file `baseline` are left out.
    """
    if fail_on not in SEVERITIES:
        raise InputError(f"{shown(fail_on)} is not a severity. {suggestion(fail_on, SEVERITIES)}")
    known = Counter() if baseline is None else read_baseline(Path(baseline))
    rules = rules_for(version, metadata_store)
    read = read_definitions(definitions, vhost)
    remarks: defaultdict[str | None, list[Remark]] = defaultdict(list)
    for remark in read.remarks:
        remarks[remark.vhost].append(remark)
    findings: list[Finding] = []
    for name in read.vhosts if vhost is None else [read.pick(vhost)]:
        findings += _check_host(name, read.vhosts[name], rules, remarks[name])
    names = [None, *read.vhosts] if vhost is None else [None, vhost]
    findings[:0] = [import_finding(remark) for name in names for remark in remarks[name]]
    new, entries = unknown(findings, known), [entry for finding in findings for entry in entries_of(finding)]
    return CheckResult(
        source=read.source,
        version=rules.version,
        counts=read.counts,
        findings=worst_first(folded(new)),
        fail_on=fail_on,
        known=len(findings) - len(new),
        resolved=sum(vhost in (None, entry.vhost) for entry in (known - Counter(entries)).elements()),
        _entries=entries,
    )


def _check_host(name: str, topology: Topology, rules: Rules, remarks: list[Remark]) -> Iterator[Finding]:
    """What loading it has to tell is added to `remarks`."""
    vhost = Cluster(rules).vhost(name)
    remarks += load(topology, vhost, stand_ins=True)
    for finding in check_topology(vhost, left_out(remarks)):
        yield replace(finding, vhost=name)
