"""`run` and its `Result`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rabbitsim.broker import Broker
from rabbitsim.collector import collecting_afterwards
from rabbitsim.errors import InputError, shown
from rabbitsim.findings import Finding
from rabbitsim.findings.of_run import check_run
from rabbitsim.findings.of_topology import idle_settings
from rabbitsim.profiles import load_profile
from rabbitsim.records.overdue import bound_for
from rabbitsim.records.reading import read_rows
from rabbitsim.records.record import Hop, Record, take_record
from rabbitsim.records.rows import Rows
from rabbitsim.records.timeline import Timeline
from rabbitsim.results import display
from rabbitsim.results.flows import Flows, trace_flows
from rabbitsim.results.summary import summarise
from rabbitsim.results.wiring import Wiring
from rabbitsim.scenario import Scenario, expect, load_scenario
from rabbitsim.scenario.load import ScenarioSource
from rabbitsim.simulation import Progress, Run, simulate
from rabbitsim.simulation.workforce import Workforce

# A summary and its findings need no pandas, which takes longer to import than most runs take.
if TYPE_CHECKING:
    import pandas as pd

    from rabbitsim.results.plots.accessor import Plots
    from rabbitsim.results.story import Story


@collecting_afterwards()
def run(
    source: ScenarioSource, overrides: Mapping[str, Any] | None = None, progress: Progress | None = None
) -> "Result":
    """Simulate a scenario: a bundled name, a path, a mapping or a `Scenario`.

    `overrides` replaces values by dotted path, as in `{"publishers.shop.count": 10_000}`. `progress` is called now
    and then with the share of the run that is done.
    """
    return Result.from_run(simulate(load_scenario(source, overrides), progress=progress))


def load(folder: str | os.PathLike[str]) -> "Result":
    """The result that `Result.save` or `rabbitsim run --out` wrote to `folder`."""
    from rabbitsim.results import frame, storage

    saved = storage.read(Path(folder))
    labelled = frame.with_labels(saved.messages, saved.timeline)
    result = Result(
        frame.rows_of(labelled), saved.timeline, saved.scenario, saved.origin, saved.hops, saved.workforces
    )
    result._frame = labelled
    result.summary = saved.summary
    result._flows = saved.flows
    result.findings = [Finding.from_dict(finding) for finding in saved.summary["findings"]]
    return result


class Result:
    """What happened in a run. It comes from `run`, `load` or `Result.from_broker`, and holds no broker."""

    _record: Record
    _wiring: Wiring

    def __init__(
        self,
        rows: Rows,
        timeline: Timeline,
        scenario: Scenario | None,
        origin: datetime | None,
        hops: list[Hop],
        workforces: Mapping[str, Workforce],
    ) -> None:
        self.scenario = scenario
        """What was run; None for a broker that clients used."""
        self.origin = origin
        """The date and time of time zero, if the traces have dates."""
        self.rows = rows
        """The columns of `messages` as arrays, which need no pandas."""
        self._timeline = timeline
        self._hops = hops
        self._workforces = workforces

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """The result of `simulate`."""
        clients: dict[str, Any] = {**run.scenario.consumers, **run.scenario.producers()}
        rows = read_rows(
            run.cluster,
            run.traffic,
            {name: run.cluster.vhost(each.vhost).name for name, each in clients.items()},
            run.time_columns,
        )
        record = take_record(
            run.cluster, run.profile, run.end_us, run.traffic, [*run.findings, *idle_settings(run.cluster)]
        )
        result = cls(rows, record.timeline, run.scenario, run.traffic.origin, [], run.workforces)
        result._record = replace(
            record,
            changes=[*run.arrangement.changes, *run.traffic.notes],
            cut_short=run.cut_short,
            workforces=run.workforces,
            still_blocked=run.still_blocked,
            processed_twice=run.totals.processed_twice,
            publishes_waited=run.totals.publishes_waited,
            bound_for=bound_for(rows, record, run) if expect.limits_time(run.scenario) else {},
        )
        result._wiring = Wiring.of_run(run)
        # A line that names no figure is bad input now, and no rows are needed to tell.
        if run.scenario.expect:
            summarise(rows.none(), result._record, run.scenario, record.topology_findings)
        return result

    @classmethod
    def from_broker(cls, broker: Broker) -> Self:
        """What clients have done on `broker` so far. The broker can go on, and the result will not change."""
        if not isinstance(broker, Broker):
            raise InputError(f"from_broker takes a rabbitsim.Broker, not {shown(broker)}")
        with broker._operating("result") as cluster:
            rows = read_rows(cluster, None)
            record = take_record(
                cluster,
                load_profile(broker.profile),
                cluster.clock.now_us,
                None,
                [*broker.left_out, *idle_settings(cluster)],
            )
            result = cls(rows, record.timeline, None, None, list(map(Hop._make, cluster.journal.hops)), {})
            result._wiring = Wiring.of_clients(cluster, rows, result._hops)
        result._record = record
        return result

    @cached_property
    def messages(self) -> "pd.DataFrame":
        """One row for each copy of a published message. Times are seconds from time zero."""
        from rabbitsim.results.frame import editable

        return editable(self._bare(self._frame))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The figures, findings and expectations, as `summary.json` holds them."""
        return summarise(self.rows, self._record, self.scenario, self.findings)

    @cached_property
    def findings(self) -> list[Finding]:
        """The harm that happened, worst first. A healthy run has none."""
        return check_run(self.rows, self._record, self.scenario)

    @property
    def passed(self) -> bool:
        """Whether the run came to its end, and every `expect:` line holds."""
        return expect.passed(self.summary)

    @cached_property
    def queues(self) -> "pd.DataFrame":
        """Each queue over time, in even steps: depth, unacked, delayed, and arrivals and deliveries a second."""
        frame, timeline = self._queues, self._timeline
        if "vhost" in self.rows.columns.names:
            vhosts = {label: vhost for label, (vhost, _) in zip(timeline.names, timeline.homes, strict=True)}
            frame = frame.assign(vhost=frame["queue"].map(vhosts.get).astype("category"))
        return self._bare(frame)

    @cached_property
    def _queues(self) -> "pd.DataFrame":
        from rabbitsim.results.over_time import queues_frame

        return queues_frame(self._timeline, list(self.summary["queues"]))

    def _bare(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        from rabbitsim.results.frame import with_bare_names

        return with_bare_names(frame, self._timeline)

    @cached_property
    def broker(self) -> "pd.DataFrame":
        """The whole broker over time, in the same steps: messages delayed, memory, and time blocked so far."""
        from rabbitsim.results.over_time import broker_frame

        frame = broker_frame(self._timeline)
        return frame if "memory" in self.summary else frame[["time", "delayed", "peak_delayed"]]

    @cached_property
    def workers(self) -> "pd.DataFrame":
        """Each consumer's workers, with a row for each change: those starting, running, down and leaving."""
        from rabbitsim.results.over_time import workers_frame

        return workers_frame(self._workforces)

    @cached_property
    def _frame(self) -> "pd.DataFrame":
        from rabbitsim.results.frame import frame_of

        return frame_of(self.rows.columns)

    @cached_property
    def _flows(self) -> Flows:
        return trace_flows(self.rows, self._timeline, self._wiring)

    @property
    def plot(self) -> "Plots":
        """matplotlib plots, as in `result.plot.backlog()`."""
        from rabbitsim.results.plots.accessor import Plots

        return Plots(self)

    def explain(self, message: int | str | None = None, *, id: object = None) -> "Story":
        """One message's story hop by hop, with what it waited behind. Give its number, or its id.

        A scenario is run again with that message traced, which takes as long as the first time.
        """
        from rabbitsim.results import story

        number = story.find_message(self._frame, message, id)
        hops, why_missing = self._hops, ""
        if self.scenario is not None:
            try:
                hops = story.replayed_hops(self.scenario, self.rows, number)
            except InputError as error:
                why_missing = str(error).rstrip(".")
        elif self.summary["seed"] is not None:
            why_missing = "the trace was a DataFrame, which is not saved"
        return story.tell(self._frame, self.rows, number, hops, why_missing)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the result and its report to `folder`. If that fails, an earlier one there stays whole."""
        from rabbitsim.results import storage
        from rabbitsim.results.report.of_run import run_page

        saved = storage.Saved(
            self.summary,
            self._bare(self._frame),
            self._timeline,
            self.scenario,
            self.origin,
            self._hops,
            self._flows,
            self._workforces,
        )
        storage.write(Path(folder), saved, run_page(self).write)

    def __repr__(self) -> str:
        return display.as_text(self.summary)

    def _repr_html_(self) -> str:
        return display.as_html(self.summary)
