"""Patterns, operator policies and versions. The answers for patterns are those of a 4.2.5 node's Erlang."""

import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rabbitsim
from rabbitsim.core.errors import AmqpError
from rabbitsim.core.rules.patterns import Pattern
from rabbitsim.core.rules.policies import Policies, Policy, merged
from rabbitsim.core.rules.versions import Rules, rules_for

LONG_NAME = "orders_europe_west_priority_customers_v2"


def policy(definition, pattern=".", version="4.3", **options):
    return Policy("p", pattern, definition, 0, "queues", rules_for(version), **options)


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"^a(?i)b|^c\z", "C", "Ab"),
        (r"^((?i)a)b", "Ab", "AB"),
        (r"^(?<word>[[:alpha:]_]+)(?<!x)$", "a_b", "abx"),
        (r"\Qa.b\E[(|)]", "a.b|", "axb|"),
        (r"^(?!amq\.)\w$", "q", "é"),
        (r"^[\w-.]+$", "a-b.c", "a b"),
        (r"^\x{61}\x62\y{,2}$", "aby{,2}", "aby"),
        (r"^(a|b(?1))\K\p{Lu}++(?#end)$", "bbaZ", "bbZ"),
        ("^订单.{3}$", "订单甲", "订单甲乙丙"),
        ("(*UTF8)^订单.{3}$", "订单甲乙丙", "订单甲"),
    ],
)
def test_patterns_are_pcre(pattern, matching, other):
    assert Pattern(pattern, 1000).finds(matching)
    assert not Pattern(pattern, 1000).finds(other)


@pytest.mark.parametrize("pattern", ["(", "a)", "[a", "[[:odd:]]", "\\", "*.dlq", r"\u0061", "a" * 1025])
def test_a_broken_pattern_is_refused(pattern):
    with pytest.raises(AmqpError, match="invalid policy 'p': the pattern"):
        policy({"max-length": 1}, pattern)


@pytest.mark.parametrize("version", ["3.13", "4.3"])
def test_a_pattern_that_backtracks_without_end_matches_nothing(version):
    slow = policy({"max-length": 1}, r"^(\w+_?)+\.(dlq|dead)$|v2", version)
    assert not any(slow.matches(f"{LONG_NAME}.{number}", "classic") for number in range(100))
    assert slow.matches(f"{LONG_NAME}.dlq", "classic")


def test_a_scenario_with_such_a_pattern_runs():
    scenario = rabbitsim.Scenario(
        queues={f"{LONG_NAME}.retry": {}},
        policies={"p": {"pattern": r"^(\w+_?)+\.dlq$", "definition": {"max-length": 10}}},
        publishers={"app": {"routing_key": f"{LONG_NAME}.retry", "count": 20, "arrivals": "burst"}},
    )
    assert rabbitsim.run(scenario).summary["outcomes"]["pending"] == 20


PIECES = [
    *"aab.*+?|()^$",
    r"\.",
    r"\w",
    "[ab]",
    "[(|]",
    "{2}",
    "{0,1}",
    "(?:",
    "(?!",
    "(?i)",
    "(a|b)",
    r"\x61",
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.lists(st.text("abA.", max_size=5)))
def test_the_index_finds_every_policy_that_matches(pattern, names):
    try:
        only = policy({"max-length": 1}, pattern)
    except AmqpError:
        return
    for name in names:
        assert Policies([only]).matching(name, "classic") == [only] * only.matches(name, "classic")


@pytest.mark.parametrize(
    ("pattern", "literals"),
    [
        (r"^orders\.(eu|us)\..*$", ["orders."]),
        (r"^(cancel|refund)s?$|\.dlq$", ["cancel", "refund", ".dlq"]),
        (r"^(?!amq\.)(shop)?", [""]),
    ],
)
def test_a_pattern_is_indexed_by_the_text_that_it_needs(pattern, literals):
    assert Pattern(pattern, 1000).literals == literals


@pytest.mark.parametrize(
    ("key", "lower", "higher", "winner"),
    [
        *((key, 5, 9, 5) for key in ("message-ttl", "expires", "max-length", "max-length-bytes")),
        *((key, 5, 9, 5) for key in ("max-in-memory-length", "max-in-memory-bytes", "delayed-retry-max")),
        ("delivery-limit", 5, 9, 5),
        ("delivery-limit", -1, 9, 9),
        ("target-group-size", 3, 5, 5),
        ("delayed-retry-min", 5, 9, 9),
        ("overflow", "drop-head", "reject-publish", None),
        ("queue-version", 1, 2, None),
        ("delayed-retry-type", "all", "failed", None),
    ],
)
def test_how_an_operator_policy_merges(key, lower, higher, winner):
    """Without a winner, the operator has the last word."""
    for own, operators in ((lower, higher), (higher, lower)):
        both = (policy({"delayed-retry-min": 1, key: value}) for value in (own, operators))
        assert merged(*both)[key] == (winner or operators)


def test_an_operator_policy_in_a_scenario_tightens_a_limit_and_takes_only_its_own_settings():
    def scenario(definition):
        return rabbitsim.Scenario(
            queues={"q": {}},
            policies={"p": {"pattern": "q", "definition": {"max-length": 5}}},
            operator_policies={"cap": {"pattern": ".", "definition": definition}},
            publishers={"app": {"routing_key": "q", "count": 20, "arrivals": "burst"}},
        )

    assert rabbitsim.run(scenario({"max-length": 2})).summary["outcomes"]["pending"] == 2
    with pytest.raises(rabbitsim.InputError, match=r"operator_policies\.cap.*dead-letter-exchange"):
        rabbitsim.run(scenario({"dead-letter-exchange": "x"}))


@pytest.mark.parametrize("later", ["4.4", "4.10", "5.0"])
def test_a_later_version_has_the_rules_of_the_latest_before_it(later):
    assert vars_of(Rules(later)) == vars_of(Rules("4.3")) != vars_of(Rules("4.2"))
    with pytest.raises(rabbitsim.InputError, match="not modelled"):
        rules_for(later)


def vars_of(rules):
    return {
        name: getattr(rules, name)
        for name in dir(rules)
        if name[0] != "_" and name not in ("version", "release")
    }


def test_policies_work_after_a_test_has_restored_the_modules():
    for pattern in ("^one+$", "^two+$"):
        with mock.patch.dict(sys.modules):
            broker = rabbitsim.Broker()
            broker.set_policy("p", pattern, {"max-length": 1})
            del sys.modules["pcre2"]
            broker.set_policy("q", pattern + "|x", {"max-length": 2})
        assert set(broker.cluster.vhost().policies) == {"p", "q"}
