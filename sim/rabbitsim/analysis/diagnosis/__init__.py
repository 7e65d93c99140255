"""Findings: the harm that happened in a run."""

from rabbitsim.analysis.record import Record
from rabbitsim.analysis.rows import Rows
from rabbitsim.findings import Finding
from rabbitsim.scenario import Scenario

CODES: list[str] = []


def diagnose(rows: Rows, record: Record, scenario: Scenario | None) -> list[Finding]:
    return record.standing
