import numpy as np
import pytest
from scipy import stats

from rabbitsim import InputError
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.traffic import sample
from rabbitsim.workload.publication import NEVER_OBSOLETE

S = 1_000_000
HOUR = 3600 * S


def traffic(**publisher):
    return sample(Scenario(publishers={"p": publisher}))


@pytest.mark.parametrize(
    ("publisher", "seconds"),
    [
        ({}, [0]),
        ({"count": 0, "priority": {"uniform": [0, 5]}, "headers": {"a": {"choice": {1: 1}}}}, []),
        ({"count": 2, "arrivals": "burst", "start": "5s"}, [5, 5]),
        ({"count": 2, "at": "5s"}, [5, 5]),
        ({"arrivals": {"burst": 3}}, [0, 0, 0]),
        ({"count": 3, "arrivals": {"every": "2s"}}, [0, 2, 4]),
        ({"arrivals": {"every": "2s"}, "start": "1s", "stop": "5s"}, [1, 3]),
        ({"count": 5, "arrivals": {"burst": 2, "every": "1min"}}, [0, 0, 60, 60, 120]),
    ],
)
def test_regular_arrivals(publisher, seconds):
    assert (traffic(**publisher).published_us / S).tolist() == seconds


def test_until_includes_its_last_instant():
    publishers = {"p": {"arrivals": {"every": "1s"}}, "q": {"at": "3s"}}
    assert (sample(Scenario(until="2s", publishers=publishers)).published_us / S).tolist() == [0, 1, 2]


def test_poisson_gaps_are_exponential():
    gaps = np.diff(traffic(count=20_000, arrivals={"poisson": "30/min"}).published_us) / S
    assert stats.kstest(gaps, stats.expon(scale=2).cdf).pvalue > 0.001


def test_a_daily_curve_holds_each_rate_until_the_next():
    daily = {"07:00": "1/s", "08:00": 0, "23:00": "6/min"}
    times = traffic(arrivals={"daily": daily}, start="5h", stop="53h").published_us
    counts = np.bincount(times // HOUR % 24, minlength=24)
    expected = np.array([720] * 7 + [7200] + [0] * 15 + [720])
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()
    assert (np.diff(times) >= 0).all()


@pytest.mark.parametrize(
    ("delay", "mean_s", "sd_s"),
    [
        ({"uniform": ["10s", "40s"]}, 25, 30 / 12**0.5),
        ({"exponential": "10s"}, 10, 10),
        ({"normal": {"mean": "60s", "sd": "5s"}}, 60, 5),
        ({"lognormal": {"mean": "60s", "sd": "30s"}}, 60, 30),
        ({"choice": {"0s": 3, "1min": 0, "40s": 1}}, 10, 300**0.5),
    ],
)
def test_distributions(delay, mean_s, sd_s):
    drawn = traffic(count=40_000, delay=delay).due_us / S
    assert drawn.mean() == pytest.approx(mean_s, abs=4 * sd_s / 200)
    assert drawn.std() == pytest.approx(sd_s, rel=0.03)


def test_a_delay_is_rounded_up_to_a_millisecond_and_due_follows_it():
    one = traffic(at="7us", delay="1001us")
    assert (one.streams["p"].delay_ms.tolist(), one.due_us.tolist()) == ([2], [2007])


def test_due_at_the_next_such_time_of_day():
    three = traffic(count=3, arrivals={"every": "7h"}, due={"time_of_day": "07:00"})
    assert (three.due_us / HOUR).tolist() == [7, 7, 31]


def test_obsolete_after_with_a_share_that_never_is():
    obsolete = traffic(count=10_000, at="1s", obsolete_after={"constant": "2s", "never": 0.3}).obsolete_at_us
    assert set(obsolete) == {3 * S, NEVER_OBSOLETE}
    assert (obsolete == NEVER_OBSOLETE).mean() == pytest.approx(0.3, abs=0.02)


def test_routes_pair_each_key_with_its_headers():
    headers = {"n": {"choice": {"1": 1, "two": 1}}, "region": "eu"}
    stream = traffic(count=200, routing_key={"choice": {"a": 1, "b": 1}}, headers=headers).streams["p"]
    assert list(stream.routes) == [(key, {"n": n, "region": "eu"}) for key in "ab" for n in (1, "two")]
    assert set(stream.route) == {0, 1, 2, 3}


def test_messages_are_numbered_by_time_then_publisher():
    merged = sample(
        Scenario(
            publishers={
                "a": {"count": 3, "arrivals": {"every": "2s"}, "priority": 5, "delay": "1s"},
                "b": {"count": 2, "arrivals": {"every": "1s"}},
            },
            faults=[{"at": "2s", "burst": {"publisher": "a", "count": 2}}],
        )
    )
    assert (merged.published_us / S).tolist() == [0, 0, 1, 2, 2, 2, 4]
    assert (merged.due_us / S).tolist() == [1, 0, 1, 3, 3, 3, 5]
    assert merged.publisher.tolist() == [0, 1, 1, 0, 0, 0, 0]
    assert merged.priority.tolist() == [5, 0, 0, 5, 5, 5, 5]
    a, b = merged.streams.values()
    assert (a.number.tolist(), b.number.tolist()) == ([0, 3, 4, 5, 6], [1, 2])
    assert (a.delay_ms.tolist(), b.delay_ms, b.priority) == ([1000], None, None)
    assert list(a.routes) == [("", {})]


def test_changing_one_source_leaves_the_others():
    shop = {"count": 50, "arrivals": {"poisson": "5/s"}, "delay": {"exponential": "1min"}}
    base = Scenario(
        publishers={"shop": shop}, consumers={"c": {"queue": "q", "service": {"exponential": "1s"}}}
    )

    def first_fifty(scenario):
        drawn = sample(scenario)
        number = drawn.streams["shop"].number[:50]
        return [column[number].tolist() for column in (drawn.published_us, drawn.due_us)] + [
            drawn.streams["shop"].seed[:50].tolist()
        ]

    changes = {
        "publishers.shop.count": 80,
        "publishers.shop.priority": {"uniform": [0, 9]},
        "publishers.more": shop,
    }
    assert first_fifty(base.overridden(changes)) == first_fifty(base)
    assert all(
        a != b for a, b in zip(first_fifty(base.overridden({"seed": 2})), first_fifty(base), strict=True)
    )


@pytest.mark.parametrize(
    "publishers",
    [
        {"p": {"arrivals": {"poisson": "1e9/s"}, "stop": "1h"}},
        {"p": {"arrivals": {"every": "1us"}, "stop": "1h"}},
        {"p": {"count": 30_000_000}, "q": {"count": 30_000_000}},
    ],
)
def test_too_many_messages(publishers):
    with pytest.raises(InputError, match="the limit for a run is 50,000,000"):
        sample(Scenario(publishers=publishers))
