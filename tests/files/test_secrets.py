"""No error repeats a password, wherever the user has put it."""

import pytest

import rabbitsim
from rabbitsim.cli.main import main
from rabbitsim.errors import InputError, shown

URLS = [
    "amqp://bob:s3cr3t@host:5672/shop",
    "amqps://bob:s3/cr@3t@host",
    "amqp://bob:s3cr3t" + "x" * 200 + "@" + "host." * 30,
    "amqps://host?verify=1&password=s3cr3t",
    "amqps://host?password=p@s3cr3t",
]


def scenarios(url):
    app = {"routing_key": "q"}
    yield from ({key: url} for key in ("url", "broker", "definitions", "until", "queues", "vhost"))
    yield from ({"broker": {key: url}} for key in ("url", "version", "profile", "nodes"))
    yield from ({"broker": {"urls": each}} for each in ([url], {"first": url}))
    yield from (
        {"publishers": {"app": app | {key: url}}} for key in ("exchange", "delay", "delay_with", "count")
    )
    yield {"publishers": {"app": app | {"trace": url, "at": {"column": "at"}}}}
    yield {"publishers": {"app": app | {"arrivals": {"rates": url}}}}
    yield {"consumers": {"worker": {"queue": url}}}
    yield {"expect": [url]}
    yield {url: 1}
    yield url


@pytest.mark.parametrize("url", URLS)
def test_a_url_in_any_place_of_a_scenario(url):
    refused = 0
    for scenario in scenarios(url):
        try:
            rabbitsim.run(scenario)
        except InputError as error:
            refused += 1
            assert "s3" not in str(error) and "cr3t" not in str(error), scenario
    assert refused >= 20


@pytest.mark.parametrize(
    "text",
    [
        "broker: {password: s3cr3t}",
        "connection: {host: h, password: s3cr3t}",
        "broker:\n  password: s3cr3t: x",
        "url: amqp://bob:s3 cr3t@host: x",
    ],
)
def test_a_password_in_a_file(text, tmp_path):
    (tmp_path / "scenario.yaml").write_text(text)
    with pytest.raises(InputError, match="line") as refusal:
        rabbitsim.run(tmp_path / "scenario.yaml")
    assert "cr3t" not in str(refusal.value)


@pytest.mark.parametrize(
    "words",
    [
        "URL",
        "run URL",
        "check URL",
        "run order-reminders --url URL",
        "run order-reminders --set URL",
        "run order-reminders --set broker.url=URL",
    ],
)
def test_a_url_on_the_command_line(words, capsys):
    try:
        status = main(words.replace("URL", URLS[0]).split())
    except SystemExit as stop:
        status = stop.code
    error = capsys.readouterr().err
    assert status == 2 and "s3cr3t" not in error and "***@host" in error


@pytest.mark.parametrize(
    "value", ["due@shop", "jobs:high@shop", "C:/me@home/a.csv", "http://host:15672", "token:new"]
)
def test_other_values_are_shown_whole(value):
    assert shown(value) == repr(value) and str(InputError(value)) == value
