"""`Result.plot`."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Protocol

import pandas as pd
from matplotlib.axes import Axes

from rabbitsim.errors import InputError
from rabbitsim.records.rows import Rows
from rabbitsim.results.flows import Flows
from rabbitsim.results.plots import binned, comparison, lateness, levels, messages, topology, workers
from rabbitsim.results.plots.scales import WallClock
from rabbitsim.results.plots.sweep import plot_sweep
from rabbitsim.scenario import Scenario
from rabbitsim.units import Duration


class Plottable(Protocol):
    """What the plots read of a `Result`."""

    scenario: Scenario | None
    origin: datetime | None
    rows: Rows

    @property
    def _frame(self) -> pd.DataFrame: ...
    @property
    def summary(self) -> dict[str, Any]: ...
    @property
    def _queues(self) -> pd.DataFrame: ...
    @property
    def broker(self) -> pd.DataFrame: ...
    @property
    def workers(self) -> pd.DataFrame: ...
    @property
    def _flows(self) -> Flows: ...


class Compared(Protocol):
    @property
    def strategies(self) -> Mapping[str, Mapping[str, Any]]: ...

    @property
    def objections(self) -> Mapping[str, str]: ...


class Plots:
    """A result's plots. Each draws on `ax`, or else on a new pyplot figure, and returns the axes.

    Times are drawn in seconds from time zero, whatever the ticks say.
    """

    def __init__(self, result: Plottable) -> None:
        self._result = result
        self._rows = result.rows

    def __call__(self, *, ax: Axes | None = None) -> Axes:
        return self.lateness(ax=ax)

    def lateness(self, by: str | None = "priority", *, ax: Axes | None = None) -> Axes:
        """Lateness by percentile, with a line for each "priority", "queue", "publisher" or "consumer"."""
        return lateness.draw(self._rows, by, self._result.summary["warmup"], ax)

    def lateness_over_time(
        self, start: Duration | None = None, end: Duration | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """The mean and the worst lateness, by when messages were due. `start` and `end` count from time zero."""
        summary = self._result.summary
        # Early messages can be due after the end.
        last_due_s = summary["duration"] - min(summary["lateness"]["min"] or 0, 0)
        return binned.lateness(
            self._rows, binned.Bins.over(self._rows, last_due_s, start, end), self._clock, ax
        )

    def throughput(
        self, start: Duration | None = None, end: Duration | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """The rates at which messages were published, became due, were acked and were dropped."""
        bins = binned.Bins.over(self._rows, self._result.summary["duration"], start, end)
        return binned.throughput(self._rows, bins, self._clock, ax)

    def backlog(self, *, ax: Axes | None = None) -> Axes:
        """Messages that were delayed, ready in each of the deepest queues, unacked, and overdue."""
        return levels.backlog(self._rows, self._result._queues, self._result.broker, self._clock, ax)

    def workers(self, *, ax: Axes | None = None) -> Axes:
        """Each consumer's running workers, and above them those that were starting or leaving."""
        return workers.draw(self._result.workers, self._clock, ax)

    def memory(self, *, ax: Axes | None = None) -> Axes:
        """The node's memory against its watermark. It takes a cost profile."""
        return levels.memory(self._result.broker, self._result.summary, self._clock, ax)

    def timeline(
        self, which: Iterable[int | str] | int | str | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """Where single messages spent their time. Give numbers or ids; by default it is those around the latest."""
        chosen, title = messages.choose(self._result._frame, which)
        return messages.draw(chosen, title, self._result.summary["duration"], self._clock, ax)

    def topology(self, *, ax: Axes | None = None) -> Axes:
        """Publishers, exchanges, queues and consumers, with the messages that went between them."""
        return topology.draw(self._result._flows, ax)

    @staticmethod
    def comparison(compared: Compared, figure: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The same as `compared.plot`, for what `rabbitsim.compare` gives."""
        if not isinstance(getattr(compared, "strategies", None), Mapping):
            raise InputError("comparison takes what `rabbitsim.compare` gives")
        return comparison.draw(compared.strategies, figure, ax, rejected=compared.objections)

    sweep = staticmethod(plot_sweep)

    @property
    def _clock(self) -> WallClock | None:
        """None unless the traffic follows a wall clock."""
        origin, scenario = self._result.origin, self._result.scenario
        if origin is not None:
            return WallClock(origin, dated=True)
        for publisher in scenario.publishers.values() if scenario else ():
            if (publisher.due and publisher.due.time_of_day) or (
                publisher.arrivals and publisher.arrivals.daily
            ):
                return WallClock()
        return None
