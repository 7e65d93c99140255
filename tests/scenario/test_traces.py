import csv
import gzip
import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rabbitsim import InputError, run
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.batches import ALWAYS
from rabbitsim.scenario.traffic import sample
from rabbitsim.workload.publication import NEVER_OBSOLETE

S = 1_000_000
COLUMNS = {
    "id": {"column": "order_id"},
    "at": {"column": "created"},
    "delay": {"column": "wait", "unit": "s"},
    "obsolete_at": {"column": "paid"},
}
CLEAN = (
    "order_id,created,wait,paid\n"
    "b,2025-01-13 14:00:30,1200.5,2025-01-13 14:10:00\n"
    "a,2025-01-13 14:00:00,60,\n"
    "c,2025-01-13 14:00:30,0.25,2025-01-13 14:00:30\n"
)


def assert_clean(traffic):
    assert traffic.ids.to_pylist() == ["a", "b", "c"]
    assert (traffic.published_us / S).tolist() == [0, 30, 30]
    assert (traffic.due_us / S).tolist() == [60, 1230.5, 30.25]
    assert traffic.obsolete_at_us.tolist() == [NEVER_OBSOLETE, 600 * S, 30 * S]


def dated(spelling):
    frame = pd.DataFrame([line.split(",") for line in CLEAN.split("\n")[1:-1]], columns=list("abcd"))
    for column in "bd":
        frame[column] = pd.to_datetime(frame[column]).dt.strftime(spelling)
    return frame.to_csv(index=False, header=["order_id", "created", "wait", "paid"])


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "grouped": CLEAN.replace(",", ";").replace("1200.5", "1.200,5").replace("0.25", "0,25"),
    "quoted groups": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", ").replace("1200.5", '"1200.5"'),
    "mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "case": CLEAN.replace("order_id,created", "Order ID,CREATED"),
    "title": "Orders, as created\nsep=,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\na,", "\n\n,,,\n  \na,") + ",,,\n\n",
    "short row": CLEAN.replace("60,\n", "60\n"),
    "full width": CLEAN.replace("60", "\uff16\uff10"),
    "null": CLEAN.replace("60,\n", "60,NULL\n"),
    "lines in a cell": CLEAN.replace("paid", "paid,note").replace("60,\n", '60,,"one\ntwo"\n'),
    "odd bytes": CLEAN.replace("paid", "paid,é").replace("60,\n", "60,,\0é\n").encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "a separator too many": CLEAN.replace("0\n", "0,\n"),
    "json lines": "\n".join(json.dumps(row | {"x": [1]}) for row in csv.DictReader(CLEAN.split("\n"))),
    "own units": CLEAN.replace("1200.5", "20min 500ms")
    .replace(",60,", ",00:01:00,")
    .replace("0.25", "250ms"),
}
DATES = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S.000000000 +0530",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%y, %I:%M:%S %p",
    "%d-%b-%Y %H:%M:%S",
    "%B %d, %Y %I:%M:%S %p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%Y年%m月%d日 %H:%M:%S",
    "%Y%m%dT%H%M%S",
    "%Y-%m-%dT%H:%M:%S+08:00[Asia/Shanghai]",
    "%Y-%m-%dT%H:%M:%S.000000000Z[UTC]",
    "%a %b %d %H:%M:%S UTC %Y",
    "%a %b %d %Y %H:%M:%S GMT+0800 (China Standard Time)",
    "%Y年%m月%d日 下午%I时%M分%S秒",
    "%A, %d. %m. %Y %H:%M:%S,000",
]


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it(replay, form):
    assert_clean(replay(SAVED[form], **COLUMNS))


@pytest.mark.parametrize("spelling", DATES)
def test_date_spellings(replay, spelling):
    assert_clean(replay(dated(spelling), **COLUMNS))


@pytest.mark.parametrize(
    ("content", "message", "key"),
    [
        (
            CLEAN.replace("2025-01-13", "02/01/2025"),
            "line 2: .*'02/01/2025 14:00:30': ambiguous",
            {"date_order": "day-first"},
        ),
        (
            CLEAN.replace("2025-01-13", "25/01/13"),
            "line 2: .*the year may be first",
            {"date_order": "year-first"},
        ),
        (CLEAN.encode("utf-16"), "line 1: .*not UTF-8", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "line 1: .*not UTF-8", {"encoding": "utf-16-le"}),
        (CLEAN.replace("60", "\uff16\uff10").encode("gbk"), "line 3: .*not UTF-8", {"encoding": "gbk"}),
        (CLEAN.replace("14:10:00", "13:10:00Z"), "line 2: .*no time zone", {"timezone": "Europe/Berlin"}),
    ],
)
def test_an_ambiguous_file_names_the_key_that_settles_it(replay, content, message, key):
    with pytest.raises(InputError, match=f"t.csv, {message}.*`{next(iter(key))}: "):
        replay(content, **COLUMNS)
    assert_clean(replay(content, **COLUMNS, **key))


def test_a_mark_that_may_separate_thousands(replay):
    columns = {"at": {"column": "at", "unit": "s"}, "delay": {"column": "wait", "unit": "s"}}
    content = 'at,wait\n0,"1,500"\n'
    with pytest.raises(InputError, match=r"line 2: .*ambiguous.*`decimal"):
        replay(content, **columns)
    assert replay(content, decimal=".", **columns).due_us.tolist() == [1500 * S]
    assert replay(content, decimal=",", **columns).due_us.tolist() == [1.5 * S]
    assert replay("at;wait\n0,5;1,500\n", **columns).due_us.tolist() == [1.5 * S]
    assert replay("at\twait\n0,5\t1.500\n", **columns).due_us.tolist() == [1500 * S]
    assert replay("at,wait\n0,1.500\n", **columns).due_us.tolist() == [1.5 * S]
    for doubtful in (
        "at;wait\n0;1,500\n0;30,000\n",
        "at,wait,day\n0,1.500,31.03.2025\n0,30.000,31.03.2025\n",
    ):
        with pytest.raises(InputError, match=r"line 2: .*ambiguous.*`decimal"):
            replay(doubtful, **columns)
    assert replay("at;wait\n0.5;1.500\n", **columns).due_us.tolist() == [1.5 * S]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("\na,2025-01-13 14:00:00", "\n\na,soon"),
            "line 4: column 'created' = 'soon': expected a date",
        ),
        (CLEAN.replace("2025-01-13 14:00:00", "14:00"), "line 3: .* expected a date"),
        (CLEAN.replace("2025-01-13 14:00:00", "2025-13-01 14:00:00"), "line 3: .* expected a date"),
        (CLEAN.replace("2025-01-13 14:00:00", "2025-01-13 14:00:00 EST"), "line 3: .* expected a date"),
        (CLEAN.replace("2025-01-13 14:00:00", ""), "line 3: column 'created' = '': empty"),
        (CLEAN.replace(",60,", ",x,"), "line 3: column 'wait' = 'x': expected a number"),
        (CLEAN.replace(",60,", ",1e30,"), "line 3: .* more than 1,000 years"),
        (CLEAN.replace("0.25", "0,25"), "line 4: 5 cells in a table of 4 columns"),
        (CLEAN.replace("60,\n", '60,"\n'), "line 3: .* check the quotes"),
        (CLEAN.replace("paid", "paid,note") + ",,,,hello\n", "line 5: .* empty"),
        (CLEAN.replace("created", "craeted"), "at.column = 'created': .* Did you mean 'craeted'"),
        (CLEAN.replace("paid", "paid,paid"), "line 1: columns 4 and 5 are both named 'paid'"),
        (
            CLEAN.replace("paid", "paid,x").replace("60,\n", '60,,"a\nb"\n').replace("0.25", "x"),
            "line 5: .*'x'",
        ),
        (CLEAN.replace("paid", "paid,x").replace("60,\n", '60,,"5 inch\n'), "line 3: .* check the quotes"),
        (SAVED["json lines"].replace('"60"', '"x"'), "line 2: column 'wait' = 'x': expected a number"),
        (SAVED["json lines"][:-9], "line 3: expected one whole JSON object"),
        (SAVED["gzip"][:-9], "damaged or cut short"),
        (CLEAN.replace("2025-01-13 14:00:00", "Jan 13 14:00:00"), "line 3: .* expected a date"),
        (CLEAN.replace("2025-01-13 14:00:00", "1970-01-01"), "line 3: .*'1970-01-01': empty"),
        (CLEAN.split("\n")[0], "has no rows"),
        ("", "is empty"),
        (b"PK\x03\x04", "a workbook"),
    ],
)
def test_a_wrong_row_is_named_and_never_dropped(replay, content, message):
    with pytest.raises(InputError, match=message):
        replay(content, **COLUMNS)


def test_a_wrong_first_line_of_json_lines_is_named(tmp_path):
    (trace := tmp_path / "orders.jsonl").write_text('// orders\n{"order_id": "a"}\n')
    with pytest.raises(InputError, match="line 1: expected one whole JSON object"):
        sample(Scenario(publishers={"p": {"trace": trace, **COLUMNS}}))


def test_words_for_failure_may_have_spaces_in_a_frame():
    def failures(*words):
        publisher = {"trace": pd.DataFrame({"failed": words}), "arrivals": "burst", "routing_key": "q"}
        consumer = {"queue": "q", "fail": {"column": "failed"}, "on_failure": "reject"}
        scenario = Scenario(queues={"q": {}}, publishers={"p": publisher}, consumers={"c": consumer})
        return list(run(scenario).messages["outcome"])

    assert failures(" false", " Yes ") == ["acked", "rejected"]


def test_units_are_never_guessed(replay):
    content = "at\n1736776800\n1736776830\n"
    with pytest.raises(InputError, match=r"publishers.p.at .* add `unit:`"):
        replay(content, at={"column": "at"})
    for wrong in ("d", "ms"):
        with pytest.raises(InputError, match=r"line 2: .* impossible date.* `unit: s`"):
            replay(content, at={"column": "at", "unit": wrong})
    assert replay(content, at={"column": "at", "unit": "s"}).origin == datetime(2025, 1, 13, 14, tzinfo=UTC)
    elapsed = replay(content, at={"column": "at", "unit": "ms", "elapsed": True})
    assert (elapsed.published_us.tolist(), elapsed.origin) == ([0, 30_000], None)


@pytest.mark.parametrize("content", ["5\t20.5\n7\t16\n", "Kitchen\n5;20,5\n\n7;16\n", "5,20.5\n7,16"])
def test_with_no_header_columns_count_from_one(replay, content):
    traffic = replay(content, at={"column": 1, "unit": "s"}, delay={"column": 2, "unit": "s"})
    assert (traffic.due_us / S).tolist() == [20.5, 18]


def test_a_header_above_numbered_columns(replay):
    with pytest.raises(InputError, match=r"line 1: .*`skip_rows`"):
        replay("at,x\n5,1\n", at={"column": 1, "unit": "s"})
    assert len(replay("at,x\n5,1\n", at={"column": 1, "unit": "s"}, skip_rows=1)) == 1


def test_offsets_and_a_change_of_the_clocks(replay):
    content = "at\n2025-01-01 00:00:00Z\n2025-01-01 08:00:01 GMT+8\n2024-12-31T19:00:02-05:00\n"
    assert (replay(content, at={"column": "at"}).published_us / S).tolist() == [0, 1, 2]
    spring = "at\n2025-03-30 01:59:00\n2025-03-30 03:00:00\n"
    berlin = replay(spring, at={"column": "at"}, timezone="Europe/Berlin")
    assert (berlin.published_us / S).tolist() == [0, 60]
    with pytest.raises(InputError, match=r"line 3: .* came twice or never"):
        replay(spring.replace(" 03:00", " 02:30"), at={"column": "at"}, timezone="Europe/Berlin")


def test_a_time_of_day_follows_the_clock_of_the_trace(replay):
    content, due = "at\n2025-01-01 05:30:00Z\n", {"time_of_day": "07:00"}
    assert replay(content, at={"column": "at"}, due=due).due_us.tolist() == [5400 * S]
    assert replay(content, at={"column": "at"}, due=due, timezone="Europe/Berlin").due_us.tolist() == [
        1800 * S
    ]


def test_keys_headers_ids_and_consumer_columns(replay):
    traffic = replay(
        "id,at,due,key,level,work,fails\n007,2,1,007,5,,yes\n8,1,9,no,,3,2\n9,3,3,007,high,4,\n",
        consumers={
            "c": {
                "queue": "q",
                "service": {"column": "work", "unit": "ms", "default": "1s"},
                "fail": {"column": "fails"},
            }
        },
        id={"column": "id"},
        at={"column": "at", "unit": "s"},
        due={"column": "due", "unit": "s"},
        routing_key={"column": "key"},
        headers={"level": {"column": "level"}},
    )
    stream = traffic.streams["p"]
    assert traffic.ids.to_pylist() == ["8", "007", "9"]
    assert [stream.routes[i] for i in stream.route] == [
        ("no", {}),
        ("007", {"level": 5}),
        ("007", {"level": "high"}),
    ]
    assert (stream.delay_ms.tolist(), (traffic.due_us / S).tolist()) == ([8000, 0, 0], [8, 0, 2])
    assert [traffic.work["c"].service_us.draw(0, n) for n in range(3)] == [3000, S, 4000]
    assert [traffic.work["c"].failing_attempts.draw(0, n) for n in range(3)] == [2, ALWAYS, 0]


@pytest.mark.parametrize("as_file", [False, True])
def test_typed_columns(tmp_path, as_file):
    trace = pd.DataFrame(
        {
            "order_id": pd.Categorical(list("bac")),
            "created": pd.to_datetime([30, 0, 30], unit="s", utc=True).as_unit("ns"),
            "wait": pd.to_timedelta([1200.5, 60, 0.25], unit="s"),
            "exact": [Decimal("1200.5"), Decimal(60), Decimal("0.25")],
            "paid": pd.to_datetime([600, None, 30], unit="s", utc=True).tz_convert("Asia/Tokyo"),
        }
    ).set_index("order_id")
    if as_file:
        trace.to_parquet(tmp_path / "t.parquet")
        trace = tmp_path / "t.parquet"
    for delay in ({"column": "wait"}, {"column": "exact", "unit": "s"}):
        assert_clean(sample(Scenario(publishers={"p": {"trace": trace, **COLUMNS, "delay": delay}})))


def from_seconds(**columns):
    return {"trace": pd.DataFrame(columns), "at": {"column": "at", "unit": "s"}}


def test_time_zero_is_the_earliest_of_all_traces():
    publishers = {
        "a": from_seconds(at=[12, 11], n=[1, 2]) | {"id": {"column": "n"}},
        "b": from_seconds(at=[10, 11]),
    }
    traffic = sample(Scenario(publishers=publishers, until="1s"))
    assert (traffic.published_us / S).tolist() == [0, 1, 1]
    assert traffic.ids.to_pylist() == [None, 2, None]
    with pytest.raises(InputError, match="one clock"):
        sample(Scenario(publishers=publishers | {"c": from_seconds(at=[1736776800])}))


def test_a_burst_replays_rows_at_its_own_time():
    publisher = from_seconds(at=[0], due=[5]) | {"due": {"column": "due", "unit": "s"}}
    faults = [{"at": "1min", "burst": {"publisher": "p", "count": 2}}]
    assert (sample(Scenario(publishers={"p": publisher}, faults=faults)).due_us / S).tolist() == [5, 65, 65]


def test_a_consumer_column_that_only_some_traces_have():
    consumers = {"c": {"queue": "q", "service": {"column": "work", "unit": "s"}}}
    publishers = {"a": from_seconds(at=[0], work=[2]), "b": from_seconds(at=[1], wrok=[2])}
    work = sample(Scenario(publishers=publishers, consumers=consumers)).work["c"]
    assert (work.service_us.draw(0, 0), list(work.unreadable)) == (2 * S, [1])
    with pytest.raises(InputError, match=r"consumers.c.service.column = 'work': .* 'wrok'"):
        sample(Scenario(publishers={"b": publishers["b"]}, consumers=consumers))


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([CLEAN, dated("%d/%m/%Y %H:%M:%S"), SAVED["own units"]]),
    st.integers(0, 160),
    st.integers(0, 25),
    st.text('0123456789,;."\n -:/+eZ', max_size=12),
)
def test_any_damage_gives_traffic_or_a_named_error(replay, content, start, length, text):
    with suppress(InputError):
        assert replay(content[:start] + text + content[start + length :], **COLUMNS).published_us[0] == 0
