"""The index of a headers exchange finds what trying every binding finds."""

import random

import pytest

from rabbitsim.core import Binding, address
from rabbitsim.core.messages.fields import Long
from rabbitsim.core.routing.exchange import MATCH_MODES, Exchange

NAMES = ["a", "b", "x-c", "*", "#"]
VALUES = ["1", b"1", 1, Long(1), True, 1.0, "*", "#", "", "é", "é".encode(), None, [1], {"a": 1}]


def table(rng):
    return {name: rng.choice(VALUES) for name in rng.sample(NAMES, rng.randrange(4))}


@pytest.mark.parametrize("seed", range(5))
def test_headers_match_in_the_order_of_binding(seed):
    rng, bound, matched = random.Random(seed), [], 0
    exchange = Exchange("x", "headers", durable=True, auto_delete=False, internal=False, arguments={})
    for step in range(400):
        if bound and rng.random() < 0.3:
            exchange.unbind(bound.pop(rng.randrange(len(bound))))
        else:
            bound.append(
                Binding("x", f"q{step}", True, "", {"x-match": rng.choice(MATCH_MODES), **table(rng)})
            )
            exchange.bind(bound[-1])
        headers = table(rng)
        expected = [binding for binding in bound if binding.matches_headers(headers)]
        assert exchange.matching(address("x", ("",), {}, headers, b"", False)) == expected
        assert exchange.bindings() == bound
        matched += sum(bool(binding.tested_headers()) for binding in expected)
    for binding in bound:
        exchange.unbind(binding)
    assert matched > 500 and not exchange.has_bindings()
