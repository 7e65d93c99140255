"""These only parse: nothing here connects."""

import traceback

import pytest

from rabbitsim import InputError
from rabbitsim.live.address import PASSWORD_VARIABLE, parse_address, without_logins


@pytest.fixture(autouse=True)
def no_password(monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)


@pytest.mark.parametrize(
    ("url", "amqp", "management"),
    [
        ("amqp://u:p@mq.example:5673/shop", "amqp://mq.example:5673", "http://mq.example:15672"),
        (" AMQP://mq.example\n", "amqp://mq.example:5672", "http://mq.example:15672"),
        ("amqp://u:p@[::1]/%2F?heartbeat=5", "amqp://[::1]:5672", "http://[::1]:15672"),
        ("amqps://u:p@mq.example", "amqps://mq.example:5671", "https://mq.example:15671"),
    ],
)
def test_the_management_url_follows_from_the_brokers(url, amqp, management):
    address = parse_address(url)
    assert (str(address.amqp), str(address.management)) == (amqp, management)


@pytest.mark.parametrize("tail", ["", "/", "/api", "/api/", "/#/queues"])
def test_a_management_url_may_be_pasted_from_a_browser(tail):
    address = parse_address("amqp://mq.example", f"https://admin:other@ui.example/rabbit{tail}")
    assert str(address.management) == "https://ui.example:443/rabbit"
    assert (address.amqp.login.password(), address.management.login.password()) == (b"guest", b"other")


@pytest.mark.parametrize(
    ("spelled", "meant"), [("a%2Fb%40", "a/b@"), ("a@b:c[", "a@b:c["), ("pä", "pä"), ("", "")]
)
def test_passwords(spelled, meant):
    address = parse_address(f"amqp://u:{spelled}@mq.example")
    assert (address.amqp.host, address.amqp.login.password()) == ("mq.example", meant.encode())


def test_the_password_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "a/b%41")
    assert parse_address("amqp://u@mq.example").management.login.password() == b"a/b%41"


@pytest.mark.parametrize(
    "urls",
    [
        ["u:hunter2@mq.example"],
        ["http://u:hunter2@mq.example"],
        ["amqp://u:hunter2"],
        ["amqp://u:hunter2@"],
        ["amqp://u:hunter2/x@mq.example"],
        ["amqp://u:12#hunter2@mq.example"],
        ["amqp://u:hunter2@mq.example:99999"],
        ["amqp://u:hunter2@mq example"],
        ["amqp://u:hunter2@mq..example"],
        ["amqp://u:hunter2@[::1"],
        ["amqp://hunter2@mq.example"],
        ["amqp://u:hunter2@mq.example", "amqp://u:hunter2@mq.example"],
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(urls):
    with pytest.raises(InputError, match="Write it as") as caught:
        parse_address(*urls)
    error = caught.value
    ours = traceback.TracebackException(type(error), error, caught.tb.tb_next, capture_locals=True)
    assert "hunter2" not in "".join(ours.format())


def test_no_repr_has_the_password():
    address = parse_address("amqp://u:hunter2@mq.example")
    assert "hunter2" not in f"{address} {address!r} {address.amqp.login!r}"


@pytest.mark.parametrize("url", ["amqp://u:hunter2@h", "--ulr=amqp://u:x@hunter2 y@h", "u:hunter2@h"])
def test_logins_are_hidden_in_any_text(url):
    hidden = without_logins(f"unrecognized arguments: {url} --json")
    assert "hunter2" not in hidden
    assert hidden.endswith("***@h --json")
