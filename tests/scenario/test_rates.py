"""Arrivals from metrics. Every file here means 2,000 a second, then 1,200, then 600, for a minute each."""

import json

import numpy as np
import pandas as pd
import pytest

import rabbitsim
from rabbitsim import InputError
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.sources import open_sources
from rabbitsim.scenario.traffic import sample

ZERO = 1736776800  # 2025-01-13 14:00:00 UTC
T0, T1, T2 = (f"2025-01-13 14:0{minute}:00" for minute in range(3))


def answer(*series, name=None, step=60):
    result = [
        {
            "metric": {"pod": f"p{number}"} | ({"__name__": name} if name else {}),
            "values": [[ZERO + step * n, str(value)] for n, value in enumerate(values) if value is not None],
        }
        for number, values in enumerate(series)
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


@pytest.fixture
def scenario(tmp_path):
    def scenario(content, publisher=(), **arrivals):
        path = tmp_path / "rates.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        keys = {"routing_key": "q", "arrivals": {"rates": path, **arrivals}, **dict(publisher)}
        return Scenario(queues={"q": {}}, publishers={"p": keys})

    return scenario


def by_minute(scenario):
    rates = open_sources(scenario).rates["p"]
    minutes_us = np.arange(rates.edges_us[0], rates.edges_us[-1], 60 * 10**6)
    return rates.per_second[np.searchsorted(rates.edges_us, minutes_us, "right") - 1].round(6).tolist()


SAVED = {
    "prometheus": answer([2000, 1200, 600]),
    "series that come and go": answer([2000, 1000, None], [None, 200, 600], ["NaN"] * 3),
    "powershell": answer([2000, 1200, 600]).encode("utf-16"),
    "promtool": json.dumps(json.loads(answer([2000, 1200, 600]))["data"]["result"]),
    "plain": "time,rate\n0,2000\n60,1200\n120,600\n",
    "minutes": "minute,rate\n0,2000\n1,1200\n2,600\n",
    "spreadsheet": "Time,a\n45670.5833333333,2000\n45670.5840277778,1200\n45670.5847222222,600",
    "no header": f"{T2},600\n{T1},1200\n{T0},2000\n",
    "raw": f'"Time","sum(rate(x_total[1m]))"\r\n{ZERO}000,2000\r\n{ZERO + 60}000,1200\r\n{ZERO + 120}000,600',
    "formatted": f'\ufeffsep=,\r\n"Time","orders"\r\n{T0},2K req/s\r\n{T1},1.20K req/s\r\n{T2},600 req/s',
    "other units": f"Time,a\n{T0},2 K\n{T1},72K ops/m\n{T2},600 reqps",
    "unit in the title": f"Time,orders per minute\n{T0},120000\n{T1},72000\n{T2},36000",
    "joined": f'"Time","a","b"\n{T0},2000,undefined\n{T1},1000,200\n{T2},NaN,600\n',
    "one after another": f"Time,a\n{T0},2000\n{T1},1000\n\nTime,b\n{T1},200\n{T2},600\n",
    "as rows": f'sep=;\nSeries;Time;Value\n"a";"{T0}";2,000\n"a";"{T1}";999.5\nb;{T1};200.5\nb;{T2};600\nb;{T0};null\n',
    "decimal commas": "Orders\n\nZeit;Rate\n13.01.2025 14:00;2.000,0\n13.01.2025 14:01;1200\n13.01.2025 14:02;600\n;\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_it_is_really_saved(scenario, form):
    assert by_minute(scenario(SAVED[form])) == [2000, 1200, 600]


@pytest.mark.parametrize(("range_s", "scrape_s"), [(60, 15), (60, 10), (300, 30), (3600, 15)])
def test_the_values_tell_increase_from_rate(scenario, range_s, scrape_s):
    counts = np.random.default_rng(range_s).poisson(20 * range_s, 12)
    rates = counts / (range_s - scrape_s)
    with pytest.raises(InputError, match=r"looks like the result of increase\(\).*`query: "):
        sample(scenario(answer((rates * range_s).tolist())))
    told = scenario(answer((rates * range_s).tolist()), query=f"increase(orders_total[{range_s}s])")
    assert (
        len(sample(told))
        == len(sample(scenario(answer(rates.tolist()))))
        == pytest.approx(60 * rates.sum(), 0.05)
    )


@pytest.mark.parametrize("content", [answer([600, 1200]), f"Time,web\n{T0},600\n{T1},1200"])
@pytest.mark.parametrize(
    ("query", "rates"),
    [
        ('sum(irate(orders_total{path=~"/a/.*"}[5m]))', [600, 1200]),
        ("job:orders:rate5m", [600, 1200]),
        ('sum(increase(orders_total{pod=~"p[0-9]"}[1m] offset 1d))', [10, 20]),
        ("increase(a_total[1m]) + increase(b_total[1m])", [10, 20]),
        ("increase(a_total[1m]) + increase(b_total[5m])", None),
        ("increase(a_total[1m]) + rate(b_total[1m])", None),
        ("sum(rate(orders_total[1m])) * 60", None),
        ("60 * sum by (pod) (rate(orders_total[1m]))", None),
        ("orders_waiting", None),
    ],
)
def test_the_query_tells_the_unit_or_the_user_must(scenario, content, query, rates):
    if rates:
        assert by_minute(scenario(content, query=query)) == rates
    else:
        with pytest.raises(InputError, match="`per: 1"):
            by_minute(scenario(content, query=query))
        assert by_minute(scenario(content, query=query, per="1min")) == [10, 20]


@pytest.mark.parametrize("name", ["job:orders:rate5m", "orders_per_second"])
def test_a_recorded_rate_tells_its_unit(scenario, name):
    assert by_minute(scenario(answer([2000, 1200, 600], name=name))) == [2000, 1200, 600]


def test_messages_follow_the_scaled_rates(scenario):
    traffic = sample(scenario(SAVED["prometheus"], scale=0.1))
    assert np.bincount(traffic.published_us // (60 * 10**6)).tolist() == pytest.approx(
        [12_000, 7200, 3600], rel=0.06
    )
    assert traffic.origin.timestamp() == ZERO
    assert len(sample(scenario(SAVED["prometheus"], {"count": 5}))) == 5


def test_a_short_gap_keeps_the_rate_and_a_long_one_is_reported(scenario):
    values = [1, "NaN", None, 2, 2, 2, *[None] * 6, 1, 1, 1]
    assert by_minute(scenario(answer(values))) == [1, 1, 1, 2, 2, 2, *[0] * 6, 1, 1, 1]
    assert "no value for 6 min, in 1 gap" in rabbitsim.run(scenario(answer(values))).summary["notes"][0]
    assert by_minute(scenario(answer(values), max_gap="1h"))[6:12] == [2] * 6
    assert by_minute(scenario("time,rate\n0,1\n60,2\n120,3\n720,0\n")) == [1, 2, *[3] * 10, 0]


def test_series_can_be_picked(scenario):
    assert by_minute(scenario(SAVED["series that come and go"], series="p1")) == [200, 600]
    assert by_minute(scenario(SAVED["joined"].replace('"b"', "Total"), series=["a"])) == [2000, 1000]


@pytest.mark.parametrize(
    "content",
    [
        answer([5, 6, 6], name="rabbitmq_global_messages_received_total"),
        answer([91_000, 91_020, 91_050, 91_055, 91_100, 91_110]),
        answer([0, 600, 1250, 1800, 30, 640, 1300]),
        f"Time,sum(orders_total)\n{T0},1.20 Mil\n{T1},1.21 Mil\n{T2},1.23 Mil\n",
        answer([100, 160, 220, 130, 190, 250, 310, 200, 260, 320], name="sum(orders_total)"),
    ],
)
def test_a_counter_is_named(scenario, content):
    with pytest.raises(InputError, match=r"looks like a counter.*rate\(.*`per: 1s`"):
        sample(scenario(content))
    assert by_minute(scenario(content, per="1s"))


def test_an_increase_counts_in_its_range(scenario):
    def named(query):
        return f"Time,{query}\n{T0},600\n{T1},1200\n"

    assert by_minute(scenario(named("sum(increase(orders_total[1m]))"))) == [10, 20]
    assert by_minute(scenario(named("increase(orders_total[2m30s])"))) == [4, 8]
    for query in ("increase(orders_total[$__interval])", "increase(orders_total[1m]) / 60"):
        with pytest.raises(InputError, match="`per: 1min`"):
            sample(scenario(named(query)))
        assert by_minute(scenario(named(query), per="1min")) == [10, 20]


def test_a_gap_in_one_of_several_series_is_reported(scenario):
    (note,) = sample(scenario(answer([1] * 14, [1, 1, *[None] * 10, 1, 1]))).notes
    assert "p1" in note and "no value for 10 min" in note


def test_a_rate_that_climbs_is_no_counter(scenario):
    assert by_minute(scenario(answer(range(10, 70, 10)))) == [10, 20, 30, 40, 50, 60]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"status": "error", "error": "bad step"}', "answered with an error: 'bad step'"),
        ('{"data": {"resultType": "vector", "result": []}}', "instant query"),
        (answer(), "no values"),
        (answer([0, 0]), "every rate in it is zero"),
        (answer([1, "x"]), "pairs of a Unix time and a number"),
        (answer([1, 2])[:-5], "line 1: not valid JSON"),
        (answer([1e9, 1e9]), "the limit for a run"),
        (f"Time,a\n{T0},1\n{T1},12 kB/s\n", "line 3: .*'12 kB/s': expected a rate"),
        (f"Time,a\n{T0},1\n{T1},-1\n", "line 3: .*negative"),
        (f"Time,a\n{T0},1\n{T0},2\n", "line 3: .*this time twice"),
        (f"Time,a\n{T0},1\n{T1},2\nTotal,3\n", "line 4: .*expected a date"),
        (f"Time,a\n{T0},1\n{T1},2,5\n", "line 3: 3 cells"),
        (f"Time;a\n{T0};1,500\n{T1};2\n", "ambiguous.*`decimal"),
        (SAVED["joined"].replace('"b"', "Total"), "`series:`"),
        (answer([1, "+Inf"]), "infinite"),
        (SAVED["raw"].encode("utf-16"), "`encoding: utf-16`"),
        ("", "no rows"),
    ],
)
def test_a_wrong_file_is_named(scenario, content, message):
    with pytest.raises(InputError, match=message):
        sample(scenario(content))


def test_rates_and_a_trace_share_one_clock(scenario):
    trace = {"trace": pd.DataFrame({"at": ["2025-01-13 13:00:00"]}), "at": {"column": "at"}}
    both = scenario(answer([5, 5])).overridden({"publishers.t": trace})
    assert sample(both).streams["p"].at_us[0] // 10**7 == 360
    assert sample(both.overridden({"publishers.p.start": "0s"})).streams["p"].at_us[0] < 10**7


def test_daily_arrivals_follow_a_change_of_the_clocks():
    trace = {
        "trace": pd.DataFrame({"at": ["2025-03-29"]}),
        "at": {"column": "at"},
        "timezone": "Europe/Berlin",
    }
    daily = {"arrivals": {"daily": {"07:00": "1/min", "08:00": 0}}, "stop": "2d"}
    times_us = sample(Scenario(publishers={"t": trace, "p": daily})).streams["p"].at_us
    assert set(times_us // (3600 * 10**6)) == {7, 30}


def with_keys(**keys):
    return json.dumps(json.loads(answer([10, 20])) | keys)


@pytest.mark.parametrize("keys", [{"warnings": ["partial response"]}, {"isPartial": True}])
def test_an_answer_that_may_lack_data_is_refused(scenario, keys):
    with pytest.raises(InputError, match=f"partial.*too low.*`{next(iter(keys))}`"):
        by_minute(scenario(with_keys(**keys)))


@pytest.mark.parametrize("key", ["infos", "warnings"])
def test_a_hint_on_the_query_is_a_note(scenario, key):
    hint = "PromQL info: metric might not be a counter"
    (note,) = open_sources(scenario(with_keys(**{key: [hint]}, isPartial=False))).notes
    assert note.endswith(hint)


@pytest.mark.parametrize(
    "content",
    [
        answer([20, 10], name="rabbitmq_queue_messages_ready"),
        answer([20, 10], name="reports_generated"),
        f'Time,"messages_ready{{queue=""q""}}"\n{T0},20\n{T1},10\n',
    ],
)
def test_a_gauge_is_no_rate(scenario, content):
    with pytest.raises(InputError, match=r"no result of rate\(\).*`per: 1s`"):
        by_minute(scenario(content))
    assert by_minute(scenario(content, per="1s")) == [20, 10]


def test_a_recorded_increase_counts_in_its_range(scenario):
    assert by_minute(scenario(answer([1200, 600], name="job:orders:increase1m"))) == [20, 10]
    assert by_minute(scenario(answer([6000, 3000], name="job:orders_total:sum_increase_5m"))) == [20, 10]
    with pytest.raises(InputError, match="does not tell"):
        by_minute(scenario(answer([1200, 600], name="job:orders:increase")))


def test_the_buckets_of_a_histogram_are_not_added_up(scenario):
    buckets = answer([5, 1], [8, 2], [10, 3]).replace('"pod"', '"le"')
    assert by_minute(scenario(buckets.replace("p2", "+Inf"))) == [10, 3]
    assert by_minute(scenario(buckets, series="p1")) == [8, 2]
    with pytest.raises(InputError, match="buckets of a histogram"):
        by_minute(scenario(buckets))
