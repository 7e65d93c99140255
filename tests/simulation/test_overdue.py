"""Limits on time count the copies that are overdue and still pending at the end."""

import pytest

import rabbitsim

STUCK = {
    "broker": {"profile": "ideal"},
    "queues": {"refund": {}, "notify": {}},
    "publishers": {"app": {"routing_key": "refund", "count": 20, "arrivals": {"every": "1s"}}},
    "consumers": {
        "worker": {"queue": "refund", "service": "100ms", "publish": [{"routing_key": "notify"}]},
        "mailer": {"queue": "notify"},
    },
    "faults": [{"at": "10s", "outage": {"consumer": "mailer", "for": "2h"}}],
    "until": "1h",
}


@pytest.mark.parametrize(
    ("line", "with_overdue"),
    [
        ("lateness.max < 1s", 3589.9),
        ("late == 0", 10),
        ("wait.queue.max <= 1s", 3589.9),
        ("queues.notify.end_to_end.max < 1s", 3590),
        ("priorities.0.lateness.max < 1s", 3589.9),
        ("queues.refund.lateness.max >= queues.notify.lateness.max", 3589.9),
        ("outcomes.lost == late", 10),
        ("publishers.app.published > late", None),
        ("lateness.max >= lateness.p99", None),
        ("lateness.p50 < 1s", None),
        ("lateness.max < 1h", None),
        ("queues.refund.lateness.max < 1s", None),
    ],
)
def test_overdue_copies_break_an_upper_bound(line, with_overdue):
    result = rabbitsim.run(STUCK | {"expect": [line]})
    (verdict,) = result.summary["expectations"]
    assert (result.passed, verdict.get("with_overdue")) == (with_overdue is None, with_overdue)
    assert ("overdue copies that are still pending" in repr(result)) != result.passed
    assert result.summary["lateness"]["max"] == 0


def test_a_copy_in_a_buffer_counts():
    slow = {"consumers": {"worker": {"queue": "refund", "service": "2h"}}, "faults": []}
    result = rabbitsim.run(STUCK | slow | {"expect": ["wait.buffer.max < 1s", "wait.queue.max < 1s"]})
    assert [each.get("with_overdue") for each in result.summary["expectations"]] == [3599, None]


def test_copies_that_are_parked_or_not_yet_due_do_not_count():
    app = STUCK["publishers"]["app"]
    changes = {
        "exchanges": {"later": {"type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}}},
        "bindings": [{"exchange": "later", "queue": "refund", "routing_key": "refund"}],
        "publishers": {"app": app, "slow": app | {"exchange": "later", "delay": "2h"}},
        "consumers": {"worker": STUCK["consumers"]["worker"]},
        "faults": [],
        "expect": [
            "lateness.max < 1s",
            "end_to_end.max < 1s",
            "wait.queue.max < 1s",
            "outcomes.pending == 40",
        ],
    }
    assert rabbitsim.run(STUCK | changes).passed


@pytest.mark.parametrize(("dead_letters", "passes"), [(True, False), (False, True)])
def test_a_copy_that_is_held_up_in_a_wait_queue_counts(dead_letters, passes):
    onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "refund"} if dead_letters else {}
    changes = {
        "queues": {"refund": {}, "wait": {"arguments": {"x-message-ttl": 7_200_000, **onward}}},
        "publishers": {"app": {"routing_key": "refund"}, "held": {"routing_key": "wait"}},
        "consumers": {"worker": {"queue": "refund"}},
        "faults": [],
        "expect": ["queues.refund.lateness.max < 1s"],
    }
    assert rabbitsim.run(STUCK | changes).passed == passes


TO_FAN = {"x-dead-letter-exchange": "fan"}
HELD_UP = {
    "a wait queue": {
        "queues": {"wait": {"arguments": {"x-message-ttl": 7_200_000, **TO_FAN}}},
        "publishers": {"held": {"routing_key": "wait"}},
    },
    "two wait queues": {
        "queues": {
            "first": {
                "arguments": {
                    "x-message-ttl": 7_200_000,
                    "x-dead-letter-exchange": "",
                    "x-dead-letter-routing-key": "wait",
                }
            },
            "wait": {"arguments": {"x-message-ttl": 1000, **TO_FAN}},
        },
        "publishers": {"held": {"routing_key": "first"}},
    },
    "the plugin of a stopped node": {
        "exchanges": {"later": {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}},
        "bindings": [{"exchange": "later", "queue": "a"}, {"exchange": "later", "queue": "b"}],
        "publishers": {"held": {"exchange": "later", "delay": "1min"}},
        "faults": [{"at": "10s", "restart": "2h"}],
    },
    "a poller": {
        "publishers": {
            "held": {"exchange": "fan", "delay": "1min", "delay_with": {"poller": {"every": "2h"}}}
        }
    },
    "a blocked publisher": {
        "publishers": {"held": {"exchange": "fan", "start": "1min"}},
        "faults": [{"at": "10s", "restart": "2h"}],
    },
}


@pytest.mark.parametrize("place", HELD_UP)
def test_a_copy_on_its_way_counts_for_the_queues_that_it_is_bound_for(place):
    more = HELD_UP[place]
    result = rabbitsim.run(
        {
            "broker": {"profile": "ideal"},
            "exchanges": {"fan": {"type": "fanout"}, **more.get("exchanges", {})},
            "queues": {"a": {}, "b": {}, "other": {}, **more.get("queues", {})},
            "bindings": [*({"exchange": "fan", "queue": name} for name in "ab"), *more.get("bindings", [])],
            "publishers": {
                "app": {"exchange": "fan"},
                "side": {"routing_key": "other"},
                **more["publishers"],
            },
            "consumers": {name: {"queue": name} for name in ("a", "b", "other")},
            "faults": more.get("faults", []),
            "until": "1h",
            "expect": [f"queues.{name}.late == 0" for name in ("a", "b", "other")],
        }
    )
    assert [each.get("with_overdue") for each in result.summary["expectations"]] == [1, 1, None]


def test_size_does_not_take_a_value_that_leaves_copies_overdue():
    slow = {"consumers": {"worker": {"queue": "refund", "service": "2h", "prefetch": 1}}, "faults": []}
    sizing = rabbitsim.size(
        STUCK | slow | {"expect": ["lateness.max < 1s"]}, "consumers.worker.count", [1, 19, 20], workers=1
    )
    assert sizing.value == 20


def test_a_line_that_is_met_so_far_gets_a_note():
    result = rabbitsim.run(STUCK | {"expect": ["lateness.max < 1h"]})
    assert "10 overdue copies had not started" in result.summary["notes"][-1]
