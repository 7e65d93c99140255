from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbitsim import InputError
from rabbitsim.scenario.expect import check_expectations, parse_expectation

SUMMARY = {
    "name": "s",
    "published": 1000,
    "outcomes": {"acked": 1000},
    "lateness": {"min": -0.5, "p99": 0.3, "max": None},
    "by_queue": {"orders": {"ready": 1}, "orders.ready": {"ready": 2}, "a<b": {"ready": 3}},
    "by_priority": {5: {"late": 4}},
    "findings": [],
}


@pytest.mark.parametrize(
    ("line", "figure", "bound", "passed"),
    [
        ("lateness.p99 < 1s", 0.3, 1, True),
        ("lateness.p99==300ms", 0.3, 0.3, True),
        ("lateness.p99 > 0.3", 0.3, 0.3, False),
        ("lateness.min >= -1s", -0.5, -1, True),
        ("lateness.max != 1s", None, 1, False),
        ("outcomes.acked == 1_000", 1000, 1000, True),
        ("outcomes.acked < published", 1000, 1000, False),
        ("by_queue.orders.ready == 1", 1, 1, True),
        ("by_queue.orders.ready.ready == 2", 2, 2, True),
        ('by_queue["a<b"].ready <= 3', 3, 3, True),
        ("by_priority.5.late == 4", 4, 4, True),
        ("findings == 0", 0, 0, True),
    ],
)
def test_verdict(line, figure, bound, passed):
    verdict = parse_expectation(line).check(SUMMARY)
    assert (verdict["figure"], verdict["bound"], verdict["passed"]) == (figure, bound, passed)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("latness.p99 < 1s", "Did you mean 'lateness'"),
        ("outcomes.ackd == 1", "Did you mean 'acked'"),
        ("lateness < 1s", "holds several figures"),
        ("published < 1s", "is a count"),
        ("published < 1,000", "is not a bound"),
        ("name == 1", "not a number"),
        ("1 < published < 2", "one comparison"),
        ("__import__('os').getcwd() == 1", "the summary has no"),
    ],
)
def test_a_mistaken_line_is_bad_input(load, line, message):
    with pytest.raises(InputError, match=f"s.yaml, line 3: expect.1 = .*{message}"):
        check_expectations(load(f"expect:\n- published > 0\n- {line}"), SUMMARY)


PIECES = [*SUMMARY, "p99", "orders", ".", "<", "=", ">", "!", " ", "1", "s", "-", "[", "]", '"', "e9", "_"]


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
def test_any_line_gives_a_verdict_or_a_named_error(line):
    with suppress(InputError):
        assert parse_expectation(line).check(SUMMARY)["passed"] in (True, False)
