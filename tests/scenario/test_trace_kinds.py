"""Traces in other formats, units and time zones."""

import pandas as pd
import pytest

import rabbitsim
from rabbitsim import InputError
from rabbitsim.profiles import load_profile
from rabbitsim.profiles.model import REFERENCE
from rabbitsim.scenario import Scenario, load_scenario
from rabbitsim.scenario.traffic import sample
from rabbitsim.workload.publication import NEVER_OBSOLETE

AT = {"at": {"column": "at"}}
HOUR = 3600 * 10**6


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_yaml_as_powershell_saves_it(tmp_path, encoding):
    (tmp_path / "s.yaml").write_text("queues:\r\n  队列: {}\r\n", encoding)
    (tmp_path / "p.yaml").write_text(REFERENCE.read_text(), encoding)
    assert list(load_scenario(tmp_path / "s.yaml").queues) == ["队列"]
    assert load_profile(tmp_path / "p.yaml") == load_profile("reference")


def test_yaml_in_another_encoding_is_named(tmp_path):
    (tmp_path / "s.yaml").write_text("seed: 1\nname: café au lait\n", "cp1252")
    with pytest.raises(InputError, match=r"line 2: .*another encoding"):
        load_scenario(tmp_path / "s.yaml")


@pytest.fixture
def folder(tmp_path):
    rows = pd.DataFrame({"at": [3, 1, 2], "key": ["b", "a", "b"]})
    rows.to_parquet(tmp_path / "t", partition_cols=["key"])
    (tmp_path / "t" / "_SUCCESS").touch()
    publisher = {
        "trace": tmp_path / "t",
        "at": {"column": "at", "unit": "s"},
        "routing_key": {"column": "key"},
    }
    return Scenario(queues={"a": {}, "b": {}}, publishers={"p": publisher})


def test_a_parquet_folder(folder, tmp_path):
    result = rabbitsim.run(folder)
    assert result.messages[["published", "queue"]].values.tolist() == [[0, "a"], [1, "b"], [2, "b"]]
    with pytest.raises(InputError, match="a part of the trace"):
        result.save(tmp_path / "t")


def test_a_sweep_sees_that_a_parquet_folder_has_changed(folder, tmp_path):
    assert rabbitsim.sweep(folder, workers=1, out=tmp_path / "out")["published"].tolist() == [3]
    pd.DataFrame({"at": [9]}).to_parquet(tmp_path / "t" / "key=a" / "more.parquet")
    assert rabbitsim.sweep(folder, workers=1, out=tmp_path / "out")["published"].tolist() == [4]


def test_json_lines_with_objects_inside_and_keys_left_out(replay):
    rows = '{"at": 1, "p": {"priority": 3}}\n\n{"at": 2.5, "paid": 4, "p": {"priority": 0}}\n'
    times = {key: {"column": column, "unit": "s"} for key, column in (("at", "at"), ("obsolete_at", "paid"))}
    traffic = replay(rows, **times, priority={"column": "p.priority"})
    assert (traffic.published_us.tolist(), traffic.priority.tolist()) == ([0, 1_500_000], [3, 0])
    assert traffic.obsolete_at_us.tolist() == [NEVER_OBSOLETE, 3_000_000]


def test_nanoseconds(replay):
    rows = "at,wait\n1736776800000000000,2000000\n1736776800000007000,1\n"
    traffic = replay(rows, at={"column": "at", "unit": "ns"}, delay={"column": "wait", "unit": "ns"})
    assert (traffic.published_us.tolist(), traffic.origin.year) == ([0, 7], 2025)
    assert traffic.streams["p"].delay_ms[0] == 2
    with pytest.raises(InputError, match="`unit: ns`"):
        replay(rows, at={"column": "at", "unit": "ms"})


def test_sizes_with_units(replay):
    def sizes(size):
        return sample(Scenario(publishers={"p": {"count": 1, "size": size}})).streams["p"].size.tolist()

    assert [sizes(each) for each in ("1kB", "64 KiB", {"choice": {"1.5MB": 1}})] == [
        [1000],
        [65536],
        [1_500_000],
    ]
    assert sizes({"normal": {"mean": "2kB", "sd": 0}}) == [2000]
    traffic = replay("at,size\n2025-01-01,200\n2025-01-01,1kB\n", **AT, size={"column": "size"})
    assert traffic.streams["p"].size.tolist() == [200, 1000]
    with pytest.raises(InputError, match="is not a size"):
        sizes("1 parsec")


@pytest.mark.parametrize(
    ("times", "zone"),
    [
        (["2025-03-29 06:00", "2025-03-29 23:00", "2025-04-02 06:00"], "Europe/Berlin"),
        (["2025-03-29T05:00Z", "2025-03-29T22:00Z", "2025-04-02T04:00Z"], "Europe/Berlin"),
        (
            [
                f"2025-{time}[Europe/Berlin]"
                for time in ("03-29T06:00+01:00", "03-29T23:00+01:00", "04-02T06:00+02:00")
            ],
            None,
        ),
        (["2025-03-29T06:00+08:00", "2025-03-30T00:00+08:00", "2025-04-02T06:00-03:30"], None),
        (["29.03.2025 06:00 +0800", "30.03.2025 00:00 GMT+8", "02.04.2025 06:00 +0200"], None),
    ],
)
def test_a_time_of_day_is_local_on_every_day(replay, times, zone):
    traffic = replay("\n".join(["at", *times[::-1]]), **AT, due={"time_of_day": "07:00"}, timezone=zone)
    assert (traffic.due_us - traffic.published_us).tolist() == [HOUR, 7 * HOUR, HOUR]
    assert traffic.origin.hour == 6


def test_a_time_of_day_in_the_zone_of_a_typed_column():
    trace = pd.DataFrame({"at": pd.to_datetime(["2025-10-25 23:00"]).tz_localize("Europe/Berlin")})
    publisher = {"trace": trace, **AT, "due": {"time_of_day": "07:00"}}
    assert sample(Scenario(publishers={"p": publisher})).due_us.tolist() == [9 * HOUR]


@pytest.mark.parametrize(
    "unset", ["0", "-1", "1970-01-01", "1970-01-01 08:00:00", "1900-01-01", "12/30/1899"]
)
def test_a_first_day_means_never(replay, unset):
    rows = f"at,paid\n2025-01-31,{unset}\n2025-01-31,2025-01-31 00:00:01\n"
    assert replay(rows, **AT, obsolete_at={"column": "paid"}).obsolete_at_us.tolist() == [
        NEVER_OBSOLETE,
        1_000_000,
    ]


def test_zero_means_never_only_among_unix_times(replay):
    times = {key: {"column": column, "unit": "s"} for key, column in (("at", "at"), ("obsolete_at", "paid"))}
    unix = replay("at,paid\n1736776800,0\n1736776800,1736776801\n", **times)
    assert unix.obsolete_at_us.tolist() == [NEVER_OBSOLETE, 1_000_000]
    assert replay("at,paid\n0,0\n", **times).obsolete_at_us.tolist() == [0]


@pytest.mark.parametrize(
    ("day", "hours"), [("10-26", {"before": 2, "after": 3}), ("03-30", {"before": 2, "after": 1})]
)
def test_a_local_time_that_came_twice_or_never(replay, day, hours):
    rows, berlin = f"at\n2025-{day} 00:30\n2025-{day} 02:30\n", {**AT, "timezone": "Europe/Berlin"}
    with pytest.raises(InputError, match=r"line 3: .*`clock_change: before`"):
        replay(rows, **berlin)
    for side, later in hours.items():
        assert replay(rows, **berlin, clock_change=side).published_us.tolist() == [0, later * HOUR]
