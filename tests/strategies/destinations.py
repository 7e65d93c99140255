"""Destinations of every kind, each with messages that tell its bindings apart."""

from strategies.shop import timed

KEYS = ["orders", "eu.orders", "1.0.paid", "", "eu.orders.late"]
QUEUES = ["a", "b", "c"]


def _to(queue, key="", exchange="in", **arguments):
    return {"exchange": exchange, "queue": queue, "routing_key": key, "arguments": arguments}


DESTINATIONS = {
    "direct": ({"in": {}}, [_to("a", "orders"), _to("b", "eu.orders"), _to("c", ""), _to("c", "orders")]),
    "direct with wildcard words": ({"in": {}}, [_to("a", "#"), _to("b", "orders"), _to("c", "*.orders")]),
    "topic": ({"in": {"type": "topic"}}, [_to("a", "*.orders.#"), _to("b", "#"), _to("c", "1.#")]),
    "fanout": ({"in": {"type": "fanout"}}, [_to("a"), _to("b")]),
    "headers": ({"in": {"type": "headers"}}, [_to("a", region="eu"), _to("b", region="us")]),
    "alternate": (
        {"in": {"arguments": {"alternate-exchange": "rest"}}, "rest": {"type": "topic"}},
        [_to("a", "orders"), _to("b", "eu.#", "rest"), _to("c", "*.*.*", "rest")],
    ),
    "chained": (
        {"in": {"type": "fanout"}, "next": {}},
        [{"exchange": "in", "to_exchange": "next"}, _to("a"), _to("b", "eu.orders", "next")],
    ),
    "default": ({}, []),
}


def scenario_for(destination, delay_with, delays_s):
    exchanges, bindings = DESTINATIONS[destination]
    keys = KEYS if exchanges else ["a", "b", "a", "nowhere", "c"]
    publisher = timed(delays_s, key=keys, region=["eu", "us", "eu", "cn", "us"])
    return {
        "broker": {"profile": "ideal"},
        "exchanges": exchanges,
        "queues": {name: {} for name in QUEUES},
        "bindings": bindings,
        "publishers": {
            "shop": {
                **publisher,
                "exchange": "in" if exchanges else "",
                "routing_key": {"column": "key", "default": ""},
                "headers": {"region": {"column": "region"}},
                "delay_with": delay_with,
            }
        },
        "consumers": {name: {"queue": name} for name in QUEUES},
    }
