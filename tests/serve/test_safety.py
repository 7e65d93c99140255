"""A web page cannot drive the server, and bad input gets a reason and changes nothing."""

import json
import socket

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rabbitsim.serve.web import MAX_BODY_BYTES

from .management_script import DEFINITIONS, GET_ALL, TTL, message


@pytest.fixture
def stocked(manual):
    manual.request("PUT", "queues/%2F/q", {"durable": True})
    manual.request("POST", "exchanges/%2F//publish", message("q"))
    return manual


def state(served):
    return [served.get(path) for path in ("definitions", "queues", "rabbitsim/now", "nodes")]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com", "Content_Type": "text/plain"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "document"},
        {"Host": "rebound.example.com:15672"},
        {"Host": "127.0.0.1.example.com"},
    ],
    ids=str,
)
def test_a_web_page_is_refused(stocked, headers):
    before = state(stocked)
    for method, path in [("POST", "rabbitsim/reset"), ("OPTIONS", "queues/%2F/q"), ("GET", "definitions")]:
        status, body, reply_headers = stocked.request(method, path, **headers)
        assert (status, body["error"]) == (403, "forbidden")
        assert "Access-Control-Allow-Origin" not in reply_headers
    assert state(stocked) == before


@pytest.mark.parametrize(
    "host", ["localhost:1", "[::1]:15672", "rabbitmq", "host.docker.internal", "CI.example.org"]
)
def test_names_that_no_web_page_can_take_are_accepted(manual, host):
    assert manual.request("GET", "overview", Host=host).status == 200


def test_a_body_past_the_limit_is_refused_with_a_reason(manual):
    chunks = [bytes(1_000_000)] * (MAX_BODY_BYTES // 1_000_000 + 1)
    for body in (b"".join(chunks), iter(chunks)):
        status, answer, _ = manual.request("POST", "definitions", body)
        assert (status, answer["reason"]) == (413, "the body is over the limit of 20,000,000 bytes")


def test_a_huge_body_is_refused_before_it_is_sent(manual):
    with socket.create_connection(("127.0.0.1", manual.http_port), timeout=20) as client:
        client.sendall(
            b"POST /api/definitions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n"
        )
        assert client.recv(100).startswith(b"HTTP/1.1 413")


REFUSED_LAST = {"name": "odd", "vhost": "imported", "durable": True, "arguments": {"x-message-ttl": -1}}


@pytest.mark.parametrize(
    ("method", "path", "body", "reason"),
    [
        ("POST", "rabbitsim/advance", {}, '{"by": "30min"}'),
        ("POST", "rabbitsim/advance", {"by": "30"}, "has no unit"),
        ("POST", "rabbitsim/advance", {"by": -1}, "negative"),
        ("POST", "rabbitsim/advance", {"by": "1s", "patients": 1}, "Did you mean 'patience'"),
        ("POST", "rabbitsim/advance", {"by": "1s", "quiet": "2h"}, "at most an hour"),
        ("POST", "rabbitsim/advance", '{"by": NaN}', "not_json"),
        ("POST", "rabbitsim/reset", "[" * 100_000, "not_json"),
        ("POST", "rabbitsim/memory-alarm", {"on": 1}, "true or false"),
        ("POST", "rabbitsim/crash", {"node": 2}, "no node 2"),
        ("PUT", "policies/%2F/p", {**TTL, "priority": "1"}, "must be a number"),
        ("PUT", "permissions/%2F/guest", {"configure": "(", "write": "", "read": ""}, "regular expression"),
        ("PUT", "queues/%2F/new", {"arguments": None}, "JSON object"),
        ("POST", "definitions", {"vhosts": [{"name": None}]}, "virtual host's name"),
        ("POST", "rabbitsim/stop", {"nodes": 1}, "takes no 'nodes'"),
        ("PUT", "queues/%2F/" + "n" * 256, {}, "at most 255 bytes"),
        ("PUT", "queues/%2F/%FF", {}, "Bad Request"),
        ("PUT", "queues/%2F/new", '{"arguments": {"a": "\\ud800"}}', "not_json"),
        ("PUT", "queues/%2F/new", {"arguments": {"a": 1 << 63}}, "whole number"),
        ("PUT", "queues/%2F/new", '{"arguments": {"a": ' + "[" * 70 + "]" * 70 + "}}", "nested"),
        ("PUT", "queues/%2F/new", {"durable": True, "arguments": {"x-queue-type": "stream"}}, "stream"),
        ("GET", "queues?page=1&use_regex=true&name=(", None, "not a regular expression"),
        (
            "POST",
            "definitions",
            {**DEFINITIONS, "queues": [*DEFINITIONS["queues"], REFUSED_LAST]},
            "Nothing was imported",
        ),
        ("POST", "definitions", {**DEFINITIONS, "permissions": [{}]}, "lacks `vhost`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_a_reason_and_changes_nothing(stocked, method, path, body, reason):
    before = state(stocked)
    status, answer, _ = stocked.request(method, path, body)
    assert status == 400
    assert reason in answer["reason"]
    assert state(stocked) == before


GOOD = [
    (
        "PUT",
        "queues/%2F/new",
        {"durable": True, "node": None, "arguments": {"x-message-ttl": 1, "x-overflow": "drop-head"}},
    ),
    (
        "PUT",
        "exchanges/%2F/new",
        {"type": "x-delayed-message", "internal": False, "arguments": {"x-delayed-type": "direct"}},
    ),
    ("POST", "bindings/%2F/e/amq.match/q/q", {"routing_key": "k", "arguments": {"x-match": "any"}}),
    ("PUT", "policies/%2F/p", TTL),
    ("PUT", "vhosts/new", {"description": "", "tags": "", "default_queue_type": "quorum"}),
    ("PUT", "users/new", {"tags": ""}),
    (
        "POST",
        "exchanges/%2F//publish",
        message("q", priority=1, expiration="1", headers={"CC": ["q"], "x-death": []}),
    ),
    ("POST", "queues/%2F/q/get", {**GET_ALL, "truncate": 1}),
    ("POST", "definitions", {**DEFINITIONS, "vhosts": [{"name": "imported", "metadata": {"tags": []}}]}),
    ("POST", "definitions/%2F", DEFINITIONS),
    ("POST", "rabbitsim/advance", {"by": 0, "quiet": 0}),
]
ODD = st.sampled_from([None, True, -1, 1 << 70, 0.5, "", "x" * 300, "\0", [], [[]], [{}], {}, {"a": None}])


@st.composite
def spoilt(draw, value):
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 5)) == 5:
        return draw(ODD)
    copy = json.loads(json.dumps(value))
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = draw(spoilt(value[key]))
    return copy


@settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_no_value_in_any_place_is_a_server_error(manual, data):
    manual.control("reset")
    manual.request("PUT", "queues/%2F/q", {"durable": True})
    method, path, body = data.draw(st.sampled_from(GOOD))
    before = state(manual)
    status, answer, _ = manual.request(method, path, json.dumps(data.draw(spoilt(body))))
    assert status < 500
    after = state(manual)
    assert status < 400 or (answer["reason"] and after == before)
