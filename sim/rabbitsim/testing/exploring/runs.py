"""pytest's side: one test item is run many times, and reported once."""

import os
import shlex
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from rabbitsim.testing.exploring.faults import Fault, faults_at, sample
from rabbitsim.testing.exploring.trial import FaultTrial
from rabbitsim.wording import counted

BUDGET = 500  # faults
Reports = list[pytest.TestReport]


def explore(
    item: pytest.Item, nextitem: pytest.Item | None, key: pytest.StashKey[FaultTrial], budget: int, seed: int
) -> None:
    """`budget` may be True. The fixture finds each run's trial in the item's stash, under `key`."""

    def run(fault: Fault | None) -> tuple[FaultTrial, Reports]:
        trial = item.stash[key] = FaultTrial(fault)
        return trial, _run_afresh(item)

    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    name = item.config.getoption("rabbitsim_fault")
    trial, reports = run(None if name is None else Fault.named(name))
    if name is not None:
        if trial.story is None and _passed(reports):
            _fail(reports, f"The fault {name} did not happen: this test's workers never came to that step.")
        _tell(item, trial, reports, "The test fails with this fault:")
    elif _passed(reports):
        every = faults_at(trial.places)
        chosen = sample(every, BUDGET if budget is True else budget, seed)
        missed = 0
        for fault in chosen:
            trial, with_fault = run(fault)
            if any(report.failed or hasattr(report, "wasxfail") for report in with_fault):
                reports = with_fault
                _tell(item, trial, reports, "The test passes as it is, and fails with this fault:")
                break
            missed += trial.story is None or not _passed(with_fault)
        else:
            if every:
                reports[1].user_properties.append(
                    ("rabbitsim explored", _coverage(len(chosen), len(every), missed, seed))
                )
            else:
                _fail(
                    reports,
                    "There is nothing to explore: no worker published or received a message. "
                    "Run the code under test with start_worker() or start_celery().",
                )
    del item.stash[key]
    _leave_scopes(item, nextitem, reports)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _run_afresh(item: Any) -> Reports:
    """With new function-scoped fixtures. Those of wider scope stay, as if the next test were a neighbour."""
    item._report_sections.clear()
    if vars(item).pop("_instance", None) is not None:  # a method gets a new `self`
        item._obj = None
    return runtestprotocol(item, log=False, nextitem=item.parent)


def _leave_scopes(item: pytest.Item, nextitem: pytest.Item | None, reports: Reports) -> None:
    call = pytest.CallInfo.from_call(lambda: item.session._setupstate.teardown_exact(nextitem), "teardown")
    if call.excinfo is not None:
        reports[-1] = item.ihook.pytest_runtest_makereport(item=item, call=call)


def _passed(reports: Reports) -> bool:
    return len(reports) == 3 and all(report.passed for report in reports)


def _fail(reports: Reports, why: str) -> None:
    reports[1].outcome, reports[1].longrepr = "failed", why


def _tell(item: pytest.Item, trial: FaultTrial, reports: Reports, heading: str) -> None:
    failed = next((report for report in reports if report.failed), None)
    if failed is None or trial.fault is None:
        return
    if trial.story is None:
        lines = [
            f"The test failed before its fault, {trial.fault.name}, happened. Does it keep state from run to run?"
        ]
    else:
        test = f"{os.path.relpath(item.path, item.config.invocation_params.dir)}::{item.nodeid.partition('::')[2]}"
        command = shlex.join(["pytest", test, "--rabbitsim-fault", trial.fault.name])
        lines = [heading, *trial.story.lines(), f"Repeat it with: {command}"]
    text = "\n".join(lines)
    if hasattr(failed.longrepr, "addsection"):
        failed.longrepr.addsection("rabbitsim", text)  # type: ignore[union-attr]
    else:
        failed.longrepr = f"{failed.longrepr}\n\n{text}"


def _coverage(tried: int, possible: int, missed: int, seed: int) -> str:
    text = f"passed with all {counted(possible, 'fault')}"
    if tried < possible or missed:
        text = f"passed with {tried - missed:,} of {possible:,} faults ({(tried - missed) / possible:.0%})"
        text += f", drawn by seed {seed}"
    return (
        f"{text}; {missed:,} more did not happen, since the test does not repeat exactly" if missed else text
    )
