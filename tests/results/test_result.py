import gc
import json
import os
import pickle

import numpy as np
import pandas as pd
import pika
import pyarrow.parquet as pq
import pytest

import rabbitsim
from rabbitsim.core import Cluster
from rabbitsim.results.summary import MOST_QUEUES
from results.setups import PLUGIN, TO_WORK, codes, play, sends


def mixed(**keys):
    """Early, punctual and late messages, in two queues and two priorities, and some that never start."""
    priority = {"choice": {1: 3, 5: 1, 7: 0}}
    return play(
        **PLUGIN,
        queues={"work": {"x-max-priority": 10}, "other": {}, "idle": {}},
        publishers={
            "held": sends(count=400, exchange="later", delay={"uniform": ["1s", "20s"]}, priority=priority),
            "plain": sends("other", 50, delay="5s", arrivals={"every": "200ms"}),
            "astray": sends("nowhere", 3),
        },
        consumers={
            "worker": {"queue": "work", "prefetch": 2, "service": {"exponential": "40ms"}},
            "helper": {"queue": "other"},
        },
        until="18s",
        **keys,
    )


@pytest.fixture(scope="module")
def result():
    return mixed(expect=["published == 453", "queues.work.lateness.p99 < 1us"])


def assert_describes(figures, rows, timed=None):
    timed = rows if timed is None else timed
    lateness = timed["lateness"]
    kept = lateness[lateness >= 0]
    assert figures["outcomes"] == rows["outcome"].value_counts().to_dict()
    assert (figures["early"], figures["late"]) == ((lateness < 0).sum(), (lateness > 0).sum())
    expected = {"min": lateness.min(), "mean": kept.mean(), "max": kept.max()}
    expected |= {f"p{percent}": kept.quantile(percent / 100) for percent in (50, 90, 99)}
    assert figures["lateness"] == pytest.approx({k: None if pd.isna(v) else v for k, v in expected.items()})
    for place, start, end in (("queue", "enqueued", "delivered"), ("buffer", "delivered", "started")):
        wait = timed[end] - timed[start]
        assert figures["wait"][place] == pytest.approx({"mean": wait.mean(), "max": wait.max()}, abs=1e-9)


def test_the_summary_agrees_with_the_frame(result):
    summary, rows = result.summary, result.messages
    assert min(summary["early"], summary["late"], summary["outcomes"]["pending"]) > 0
    assert_describes(summary, rows)
    for queue in ("work", "other"):
        assert_describes(summary["queues"][queue], rows[rows["queue"] == queue])
    for priority in (0, 1, 5):
        assert_describes(summary["priorities"][str(priority)], rows[rows["priority"] == priority])
    assert summary["writes"] == 400 + rows["enqueued"].notna().sum()
    assert (summary["peak_queues"], summary["peak_delayed"], summary["duration"]) == (3, 400, 18)


def test_the_summary_does_not_depend_on_how_many_rows_it_takes_at_a_time(monkeypatch):
    whole = mixed().summary
    monkeypatch.setattr("rabbitsim.records.rows.BLOCK_ROWS", 7)
    assert mixed().summary == whole


def test_unused_queues_and_priorities_are_listed(result):
    for figures in (result.summary["queues"]["idle"], result.summary["priorities"]["7"]):
        assert (figures["copies"], figures["lateness"]["p99"]) == (0, None)


def test_the_summary_is_plain_json(result):
    assert json.loads(json.dumps(result.summary, allow_nan=False)) == result.summary


def test_expectations(result):
    assert [verdict["passed"] for verdict in result.summary["expectations"]] == [True, False]
    assert not result.passed


@pytest.mark.parametrize("path", ["latenes.p99", "queues.wrok.late", "finding_counts.starvaton"])
def test_run_refuses_an_expectation_about_no_figure(path):
    with pytest.raises(rabbitsim.InputError, match="Did you mean"):
        play(expect=[f"{path} < 1"])


def test_warmup_leaves_the_timings_of_early_publishes_out():
    app = sends(count=100, arrivals={"poisson": "10/s"})
    result = play(publishers={"app": app}, worker={"service": "90ms"}, warmup="5s")
    assert result.summary["published"] == 100
    assert_describes(result.summary, result.messages, result.messages.query("published >= 5"))


def test_editing_the_frame_changes_no_figure():
    result = play(publishers={"app": sends(count=3)})
    result.messages.loc[:, "lateness"] = 9.0
    del result.messages["outcome"]
    assert (result.summary["copies"], result.summary["late"]) == (3, 0)


def test_a_cost_profile_adds_memory_and_says_what_it_did_not_measure():
    app = sends(count=100, size=100_000, arrivals={"every": "10ms"}, exchange="later", delay="10s")
    result = play("3.13", "reference", **PLUGIN, publishers={"app": app})
    summary = result.summary
    assert summary["last_accepted"] == pytest.approx(0.99, abs=0.01)
    assert (
        summary["memory"]["peak_mb"]
        == result.broker["peak_memory_mb"].max()
        > summary["memory"]["idle_mb"] + 10
    )
    assert result.broker["memory_mb"].iloc[-1] < summary["memory"]["idle_mb"] + 1
    version, size = summary["profile"]["out_of_range"]
    assert "3.13" in version and "100,000 bytes" in size
    assert summary["profile"]["name"] == "reference" and "cores" in summary["profile"]["hardware"]


def test_queues_over_time():
    app = sends("wait", 600, arrivals={"every": "1s"})
    result = play(queues={"wait": {"x-message-ttl": 100_000, **TO_WORK}}, publishers={"app": app})
    wait, work = (result.queues.query("queue == @name") for name in ("wait", "work"))
    step = wait["time"].iloc[0]
    assert np.diff(wait["time"]) == pytest.approx(step)
    published = np.arange(600)
    held = [((published < time) & (published + 100 >= time)).sum() for time in wait["time"].round(6)]
    assert wait["depth"].tolist() == wait["delayed"].tolist() == result.broker["delayed"].tolist() == held
    assert (wait["in_rate"].sum() * step, work["out_rate"].sum() * step) == pytest.approx((600, 600))


def test_what_the_plugin_holds_is_shown_beside_the_queues(result):
    outside = result.queues.query("queue == '(held outside queues)'")
    assert outside["delayed"].iloc[[0, -1]].tolist() == [400, (result.messages["due"] > 18).sum()]


def test_many_queues_leave_the_summary_small():
    broker = rabbitsim.Broker()
    channel = broker.channel()
    for number in range(3 * MOST_QUEUES):
        channel.queue_declare(f"q{number}")
        for _ in range(2 if number == 400 else 1):
            channel.basic_publish("", f"q{number}", b"")
    result = rabbitsim.Result.from_broker(broker)
    assert (len(result.summary["queues"]), result.summary["queues_not_listed"]) == (
        MOST_QUEUES,
        2 * MOST_QUEUES,
    )
    assert result.summary["queues"]["q400"]["peak_depth"] == 2
    assert result.queues["depth"].sum() == 3 * MOST_QUEUES + 1


def test_a_result_lets_go_of_the_node_and_pickles():
    def nodes():
        gc.collect()
        return sum(isinstance(each, Cluster) for each in gc.get_objects())

    before = nodes()
    result = mixed()
    assert nodes() == before
    assert pickle.loads(pickle.dumps(result)).summary == result.summary


def used_broker():
    broker = rabbitsim.Broker()
    channel = broker.connect().channel()
    channel.queue_declare("work")
    channel.queue_declare("wait", arguments=TO_WORK)
    for id, expiration in (("slow", "60000"), ("quick", "5000")):
        channel.basic_publish("", "wait", b"", pika.BasicProperties(message_id=id, expiration=expiration))
    channel.basic_publish("", b"caf\xe9", b"", pika.BasicProperties(message_id=b"\xff"))
    return broker


def test_a_brokers_result_is_a_snapshot():
    broker = used_broker()
    before = rabbitsim.Result.from_broker(broker)
    broker.advance("1min")
    after = rabbitsim.Result.from_broker(broker)
    assert before.messages["queue"].tolist()[:2] == ["wait", "wait"]
    assert after.messages["queue"].tolist()[:2] == ["work", "work"]
    assert (codes(before), codes(after)) == (["unroutable"], ["unroutable", "head-of-line-blocking"])


def test_names_stay_text():
    name = "<script>\x1b[2J$x$"
    result = play(name=name, publishers={"app": sends(name)}, expect=["published < 1"])
    assert "<script>" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()
    assert "\x1b" not in repr(result) + result.explain(0)
    assert "NOT MET" in repr(result) and "unroutable: 1 message" in repr(result)


def traced():
    times = pd.to_datetime(["2024-03-01 10:00", "2024-03-01 10:05"])
    trace = pd.DataFrame({"order": [70, 1], "at": times})
    return play(
        publishers={
            "app": {"trace": trace, "routing_key": "work", "at": {"column": "at"}, "id": {"column": "order"}}
        }
    )


@pytest.mark.parametrize("make", [mixed, play, traced, lambda: rabbitsim.Result.from_broker(used_broker())])
def test_save_and_load(make, tmp_path):
    result = make()
    result.save(tmp_path / "new" / "out")
    loaded = rabbitsim.load(tmp_path / "new" / "out")
    for frame in ("messages", "queues", "broker"):
        pd.testing.assert_frame_equal(getattr(loaded, frame), getattr(result, frame))
    assert (loaded.summary, loaded.findings, loaded.origin) == (
        result.summary,
        result.findings,
        result.origin,
    )
    if make is traced:
        assert "The hops are missing: the trace was a DataFrame" in loaded.explain(0)
    elif make is not play:
        assert loaded.explain(2) == result.explain(2)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize(
    ("owner", "step", "call"), [(pq, "write_table", 1), (os, "replace", 1), (os, "replace", 3)]
)
def test_a_failed_save_leaves_the_earlier_result_whole(
    result, tmp_path, monkeypatch, failure, owner, step, call
):
    play().save(tmp_path)
    earlier, real, calls = contents(tmp_path), getattr(owner, step), []

    def failing(*arguments, **keywords):
        calls.append(None)
        if len(calls) == call:
            raise failure
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, step, failing)
    with pytest.raises((KeyboardInterrupt, rabbitsim.InputError)):
        result.save(tmp_path)
    assert contents(tmp_path) == earlier


@pytest.mark.parametrize("name", ["summary.json", "messages.parquet", "history.npz"])
@pytest.mark.parametrize("damage", ["missing", "cut", "overwritten", "another run's"])
def test_load_names_a_damaged_file(result, tmp_path, name, damage):
    result.save(tmp_path)
    path = tmp_path / name
    if damage == "missing":
        path.unlink()
    elif damage == "cut":
        path.write_bytes(path.read_bytes()[:100])
    elif damage == "overwritten":
        data = path.read_bytes()
        path.write_bytes(data[:64] + b"\xff" * 100 + data[164:])
    else:
        mixed(seed=2).save(tmp_path / "other")
        (tmp_path / "other" / name).replace(path)
    with pytest.raises(rabbitsim.InputError, match=name):
        rabbitsim.load(tmp_path)


def test_load_refuses_a_later_format(result, tmp_path):
    result.save(tmp_path)
    (tmp_path / "summary.json").write_text(json.dumps(result.summary | {"format": 2}))
    with pytest.raises(rabbitsim.InputError, match="newer rabbitsim"):
        rabbitsim.load(tmp_path)


def test_explain_tells_what_a_message_waited_behind():
    story = rabbitsim.run("head-of-line").explain(1)
    assert "in queue 'wait', waiting behind message 0" in story and "started 55 s late" in story
    assert story.hops.query("event == 'enqueued'")[["time", "place"]].values.tolist() == [
        [0, "wait"],
        [60, "work"],
    ]
    story = rabbitsim.run("priority-backlog").explain(0)
    assert "1 message (1 of higher priority" in story and "behind message 4" in story


def test_explain_finds_a_message_by_id():
    result = traced()
    assert result.explain(70) == result.explain("70") == result.explain(result.messages["message"][0])
    assert result.explain(id=1).startswith("Message 1 (id 1)")
    with pytest.raises(rabbitsim.InputError, match="numbers run from 0 to 1"):
        result.explain(-1)


def test_explain_reads_the_log_of_a_clients_broker():
    broker = used_broker()
    broker.advance("1min")
    result = rabbitsim.Result.from_broker(broker)
    assert "waiting behind message 0" in result.explain("quick")
    assert "still pending in queue 'work'" in result.explain("quick")
    assert result.explain(2).hops["event"].tolist() == ["published", "unroutable", "finished"]


def test_explain_cuts_a_long_story_short():
    story = play(publishers={"app": sends()}, worker={"fail": {"attempts": 500}}).explain(0)
    assert len(story.hops) > 1500 and len(story.splitlines()) < 100 and "more hops" in story


def test_explain_tells_the_row_when_a_trace_has_changed(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("at\n0\n5\n")
    result = play(
        publishers={"app": {"trace": path, "routing_key": "work", "at": {"column": "at", "unit": "s"}}}
    )
    path.write_text("at\n0\n6\n")
    story = result.explain(1)
    assert story.hops.empty and "It ended as acked" in story and "file has changed" in story
