import io
import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import rabbitsim
from visual.cases import AWKWARD, PLOTS, awkward_scenario, ideal, legend, ticks

ONE_QUEUE = {"queues": {"q": {}}, "consumers": {"c": {"queue": "q"}}}


def texts(ax):
    return [each.get_text() for each in ax.findobj(Text)]


def areas(ax):
    """Under each step curve."""
    return [(each.get_data().values * np.diff(each.get_data().edges)).sum() for each in ax.patches]


@pytest.mark.parametrize(
    "scenario",
    [
        ideal(),
        ideal(**ONE_QUEUE, publishers={"p": {"routing_key": "q"}}),
        rabbitsim.Scenario(publishers={"p": {"routing_key": "nowhere"}}),
    ],
    ids=["empty", "one message", "unroutable"],
)
@pytest.mark.filterwarnings("error")
def test_every_plot_copes_with_next_to_nothing(scenario, ax):
    plot = rabbitsim.run(scenario).plot
    for name in PLOTS:
        ax.clear()
        assert getattr(plot, name)(ax=ax) is ax
        ax.figure.draw_without_rendering()
        assert ax.has_data() or ax.texts[0].get_text().endswith(".")


def test_without_axes_it_makes_a_pyplot_figure_and_changes_no_setting(orders):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    before = dict(matplotlib.rcParams)
    figure = orders.plot().figure
    assert pyplot.gcf() is figure
    pyplot.close(figure)
    assert dict(matplotlib.rcParams) == before


def test_a_run_does_not_load_matplotlib():
    code = (
        "import rabbitsim, sys; rabbitsim.run('head-of-line').summary; sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_lateness_curves_agree_with_the_summary(ax):
    overrides = {"publishers.shop.count": 3000, "publishers.shop.delay": "1s", "warmup": "2s"}
    result = rabbitsim.run("order-reminders", overrides | {"consumers.notifier.count": 5})
    result.plot.lateness(ax=ax)
    p90_place = ax.get_xticks()[ticks(ax.xaxis).index("p90")]
    for line, label, priority in zip(ax.lines, legend(ax), "51", strict=True):
        figures = result.summary["priorities"][priority]["lateness"]
        assert label.startswith(f"priority {priority} ")
        assert line.get_ydata()[-1] == figures["max"]
        assert np.interp(p90_place, *line.get_data()) == pytest.approx(figures["p90"], rel=0.02)


def test_a_second_plot_on_a_shared_axis_keeps_the_first_in_view(orders, ax):
    other = ax.figure.add_subplot(sharey=ax)
    rabbitsim.run("head-of-line").plot.lateness(ax=ax)
    orders.plot.lateness(ax=other)
    assert ax.get_ylim()[1] > 55


def test_many_priorities_go_into_bands_that_leave_none_out(ax):
    publisher = {"routing_key": "q", "count": 5000, "priority": {"uniform": [0, 255]}}
    rabbitsim.run(ideal(**ONE_QUEUE, publishers={"p": publisher})).plot.lateness(ax=ax)
    labels = legend(ax)
    assert labels[0].startswith("priority 204 to 255") and labels[-1].startswith("priority 0 to 50")
    assert sum(int(label.split("(")[1].strip(")").replace(",", "")) for label in labels) == 5000


def test_early_messages_are_drawn_below_zero(ax):
    result = rabbitsim.run(ideal(**ONE_QUEUE, publishers={"p": {"routing_key": "q", "delay": "90s"}}))
    for draw in (result.plot.lateness, result.plot.lateness_over_time):
        ax.clear()
        draw(ax=ax)
        assert legend(ax)[0].startswith("earl")
        assert np.nanmin(ax.lines[-1].get_ydata()) == -90 > ax.get_ylim()[0]


def test_rates_add_up_to_the_counts(orders, ax):
    orders.plot.throughput(ax=ax)
    assert legend(ax) == ["published", "becoming due", "acked"]
    assert ax.get_ylabel() == "messages/s"
    assert areas(ax) == pytest.approx([1500] * 3)


def test_a_stretch_holds_only_its_own_messages(orders, ax):
    orders.plot.throughput("12s", 13, ax=ax)
    assert ax.get_xlim() == (12, 13)
    assert areas(ax)[0] == pytest.approx(orders.messages["due"].between(12, 13, "left").sum())


def test_copies_are_published_once(ax):
    rabbitsim.run(awkward_scenario()).plot.throughput(ax=ax)
    assert areas(ax)[0] == pytest.approx(40)


def test_peaks_agree_with_the_summary(orders, ax):
    summary = orders.summary
    orders.plot.backlog(ax=ax)
    peaks = [each.get_data().values.max() for each in ax.patches]
    assert peaks[:2] == [summary["peak_delayed"], summary["queues"]["due"]["peak_depth"]]
    ax.clear()
    assert orders.plot.memory(ax=ax).patches[0].get_data().values.max() == summary["memory"]["peak_mb"]
    ax.clear()
    assert np.nanmax(orders.plot.lateness_over_time(ax=ax).lines[0].get_ydata()) == summary["lateness"]["max"]


def test_backlog_shows_what_is_overdue_outside_its_queue(ax):
    rabbitsim.run("head-of-line").plot.backlog(ax=ax)
    assert legend(ax) == ["delayed", "overdue, anywhere"]
    assert areas(ax)[1] == pytest.approx(55, abs=0.3)


def test_backlog_of_many_queues_names_the_deepest_and_adds_up_the_rest(ax):
    names = [f"q{number}" for number in range(300)]
    scenario = ideal(
        exchanges={"all": {"type": "fanout"}},
        queues={name: {} for name in names},
        bindings=[{"exchange": "all", "queue": name} for name in names],
        publishers={"every": {"exchange": "all"}, "one": {"routing_key": "q250", "count": 9}},
    )
    rabbitsim.run(scenario).plot.backlog(ax=ax)
    assert (legend(ax)[0], legend(ax)[-1], len(legend(ax))) == ("ready in q250", "ready in other queues", 6)
    assert sum(each.get_data().values[-1] for each in ax.patches) == 309


def test_timeline_shows_where_the_time_went(ax):
    rabbitsim.run("head-of-line").plot.timeline(1, ax=ax)
    assert legend(ax) == ["delayed", "late to its queue", "due", "started"]
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(0, 5), (5, 55)]


def test_timeline_ends_with_the_worst_lateness(orders, ax):
    labels = ticks(orders.plot.timeline(ax=ax).yaxis)
    assert 1 < len(labels) <= 16
    assert labels[-1].split(",")[0] == f"#{orders.messages['lateness'].idxmax()}"


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda plot, ax: plot.lateness("colour", ax=ax), "choose from priority"),
        (lambda plot, ax: plot.throughput("2min", "1min", ax=ax), "earlier start"),
        (lambda plot, ax: plot.timeline(range(10**9), ax=ax), "room for 60"),
        (lambda plot, ax: plot.timeline(["nobody"], ax=ax), "nobody"),
        (lambda plot, ax: plot.comparison({}, ax=ax), "rabbitsim.compare"),
        (lambda plot, ax: plot.sweep(pd.DataFrame(), ax=ax), "frame that `sweep` gives"),
    ],
)
def test_bad_arguments_are_named(orders, ax, call, complaint):
    with pytest.raises(rabbitsim.InputError, match=complaint):
        call(orders.plot, ax)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_are_not_read_as_formulas_or_hidden(ax):
    plot = rabbitsim.run(awkward_scenario()).plot
    for draw in (plot.backlog, plot.topology):
        ax.clear()
        draw(ax=ax).figure.savefig(io.BytesIO())  # as a formula, one of the names would not parse
        assert all(any(name in text for text in texts(ax)) for name in AWKWARD[2:4])
        assert not any("\a" in text for text in texts(ax))


def test_a_trace_with_dates_gets_a_calendar(ax):
    at = pd.date_range("2024-02-28 22:00", periods=9, freq="30min", tz="Asia/Tokyo")
    publisher = {"routing_key": "q", "trace": pd.DataFrame({"at": at}), "at": {"column": "at"}}
    result = rabbitsim.run(ideal(**ONE_QUEUE, publishers={"p": publisher | {"timezone": "Asia/Tokyo"}}))
    labels = ticks(result.plot.throughput(ax=ax).xaxis)
    assert labels[0] == "22:00\n28 Feb 2024" and "00:00\n29 Feb 2024" in labels
    assert "UTC+0900" in ax.get_xlabel()


def test_a_daily_curve_gets_the_time_of_day(ax):
    publisher = {"routing_key": "q", "arrivals": {"daily": {"00:00": "9/h"}}, "stop": "20h"}
    result = rabbitsim.run(ideal(**ONE_QUEUE, publishers={"p": publisher}))
    assert "06:00" in ticks(result.plot.throughput(ax=ax).xaxis)


def test_a_result_that_was_plotted_still_pickles(orders, ax):
    orders.plot.topology(ax=ax)
    assert pickle.loads(pickle.dumps(orders))._flows == orders._flows


def test_comparison_marks_each_strategy_and_the_bound(comparison, ax):
    comparison.plot(ax=ax)
    assert ticks(ax.yaxis) == ["x-delay", "shared-ttl", "poller"]
    assert list(ax.lines[1].get_xdata()) == list(comparison.table["p99"])
    assert {"passes", "fails", "lateness.p99 < 1s"} < set(legend(ax))
    ax.clear()
    comparison.plot("peak_queues", ax=ax)
    assert [bar.get_width() for bar in ax.patches] == list(comparison.table["peak_queues"])


def test_sweep_draws_means_intervals_and_failures(ax):
    vary = {"consumers.worker.service": [{"exponential": "1s"}, "1ms"], "consumers.worker.count": [50, 1, 2]}
    frame = rabbitsim.sweep(awkward_scenario(), vary, replications=2, workers=1)
    rabbitsim.plot_sweep(frame, "lateness.max", bound="5s", ax=ax)
    assert legend(ax) == ["service {exponential: 1s}", "service 1ms", "fails an expectation", "bound"]
    slow = frame.iloc[[1, 2, 0]]
    assert (
        ax.lines[0].get_xydata().tolist() == slow[["consumers.worker.count", "lateness.max"]].values.tolist()
    )
    assert list(ax.lines[1].get_xdata()) == [1, 2]
    assert [bar[1, 1] for bar in ax.collections[0].get_segments()] == list(slow["lateness.max_high"])
    with pytest.raises(rabbitsim.InputError, match=r"Did you mean 'lateness\.p99'"):
        rabbitsim.plot_sweep(frame, "latenes.p99", ax=ax)
