"""Ordinary ways to write a thing give the plain way's result, and slips get their remedy."""

import pytest

import rabbitsim
from rabbitsim import InputError
from rabbitsim.workload.publication import NEVER_OBSOLETE


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("until: 01:30:00", "until: 90min"),
        ("until: P1DT30M1.5S", "until: 88201.5s"),
        ("broker: {profile: Ideal}", "broker: {profile: ideal}"),
        ("expect: late == 0", "expect: [late == 0]"),
        (
            "publishers: {p: {priority: {choice: [1, 5, 5]}}}",
            "publishers: {p: {priority: {choice: {1: 1, 5: 2}}}}",
        ),
        (
            "publishers: {p: {count: 1, arrivals: {poisson: 120 per minute}}}",
            "publishers: {p: {count: 1, arrivals: {poisson: 2/s}}}",
        ),
        (
            "policies: {p: {pattern: q, definition: {}, apply-to: queues}}",
            "policies: {p: {pattern: q, definition: {}, apply_to: queues}}",
        ),
    ],
)
def test_another_spelling_gives_the_same_scenario(load, written, plain):
    assert load(written).to_dict() == load(plain).to_dict()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nseed:1\n", "began on line 2.*space after each colon"),
        ("name:\xa0a\nseed: 1\n", "line 2, column 5: .*plain spaces"),
        ("bindings:\n- {exchange: e, routing_key: #}\nseed: 1\n", "began on line 2.*quotes around"),
        ("bindings:\n- routing_key: *.new\n", "line 2, column 17: .*quotes around"),
        ("seed: 1\nexpect: [a\n\n", "not valid YAML: .* began on line 2"),
        ("queues: {q: {type: quorum}}", "queues.q.type = 'quorum': .*x-queue-type"),
        ("queues: {q: {x-message-ttl: 5}}", "`arguments: {x-message-ttl"),
        ("publishers: {p: {due: '07:00'}}", "due = '07:00': .*time_of_day"),
        ('{"rabbit_version": "4.2.5", "queues": []}', "rabbitsim init"),
    ],
)
def test_a_slip_gets_its_line_and_remedy(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_misspelt_queue_argument_runs_and_gets_a_finding():
    [finding] = rabbitsim.run({"queues": {"q": {"arguments": {"x-mesage-ttl": 5}}}}).findings
    assert finding.code == "setting-ignored" and "`x-message-ttl`" in finding.evidence


@pytest.mark.parametrize(
    ("first", "second", "seconds"),
    [
        ("20250131", "20250201", 86400),
        ("20250131235959", "20250201000001", 2),
        ("31/Jan/2025:07:00:00 +0100", "[31/Jan/2025:07:00:09 +0000]", 3609),
        ("31-JAN-25 11.59.59.000000 AM", "31-JAN-25 01.00.00.500000 PM", 3601.5),
        ("2025-01-31 07:00:00 +0100 CET", "2025-01-31 07:00:00.25 +0000 UTC", 3600.25),
    ],
)
def test_dates_as_databases_and_logs_write_them(replay, first, second, seconds):
    traffic = replay(f"id,at\n1,{first}\n2,{second}\n", at={"column": "at"})
    assert traffic.published_us.tolist() == [0, seconds * 1e6]
    assert (traffic.origin.year, traffic.origin.month, traffic.origin.day) == (2025, 1, 31)


@pytest.mark.parametrize("unset", ["0000-00-00 00:00:00", "0001-01-01T00:00:00Z"])
def test_a_zero_date_means_never(replay, unset):
    rows = f"at,paid\n2025-01-31,{unset}\n2025-01-31,2025-01-31 00:00:01\n"
    traffic = replay(rows, at={"column": "at"}, obsolete_at={"column": "paid"})
    assert traffic.obsolete_at_us.tolist() == [NEVER_OBSOLETE, 1_000_000]


@pytest.mark.parametrize(("overdue", "unit"), [("-5s", {}), ("-00:00:05", {}), ("-5", {"unit": "s"})])
def test_a_negative_delay_was_already_due(replay, overdue, unit):
    traffic = replay(
        f"at,wait\n2025-01-31,{overdue}\n", at={"column": "at"}, delay={"column": "wait", **unit}
    )
    assert (traffic.due_us.tolist(), traffic.streams["p"].delay_ms.tolist()) == ([-5_000_000], [0])


def test_serial_dates_are_on_the_clock_of_written_ones(replay):
    rows = "at,due\n45688.2916666667,2025-01-31 07:30:00\n"  # 07:00 on that day
    traffic = replay(rows, at={"column": "at", "unit": "d"}, due={"column": "due"})
    assert traffic.due_us.tolist() == [1800 * 10**6]


def test_a_single_column_may_have_decimal_commas(replay):
    assert replay("at\n1,5\n2,25\n", at={"column": "at", "unit": "s"}).published_us.tolist() == [0, 750_000]


def test_a_time_with_two_parts_is_ambiguous(replay):
    with pytest.raises(InputError, match=r"line 2: .*hours and minutes, or minutes and seconds"):
        replay("at\n07:00\n07:30\n", at={"column": "at"})


def delays_ms(replay, cells, unit, separator=",", **keys):
    rows = "".join(f"{number}{separator}{cell}\n" for number, cell in enumerate(cells))
    columns = {"at": {"column": "at", "unit": "s"}, "delay": {"column": "wait", "unit": unit}}
    return replay(f"at{separator}wait\n{rows}", **columns, **keys).streams["p"].delay_ms.tolist()


@pytest.mark.parametrize("separator", ",\t|;")
def test_a_dot_that_may_group_thousands_is_ambiguous(replay, separator):
    with pytest.raises(InputError, match=r"line 3: .*'1.235': ambiguous.*thousands.*`decimal:"):
        delays_ms(replay, ["472", "1.235"], "ms", separator)
    assert delays_ms(replay, ["472", "1.235"], "ms", separator, decimal=",") == [472, 1235]
    assert delays_ms(replay, ["472", "1.235"], "s", separator, decimal=".") == [472_000, 1235]


@pytest.mark.parametrize("others", [["2.000"], ["472", "0.472"], ["472", "1.5"], ["472", "1472"]])
def test_other_numbers_show_that_a_dot_is_decimal(replay, others):
    assert delays_ms(replay, ["1.235", *others], "s")[0] == 1235


def test_a_table_as_psql_prints_it(replay):
    table = " at | wait \n----+------\n  0 |    5\n  1 |    {}\n(2 rows)\n\n"
    columns = {"at": {"column": "at", "unit": "s"}, "delay": {"column": "wait", "unit": "s"}}
    assert replay(table.format(6), **columns).due_us.tolist() == [5 * 10**6, 7 * 10**6]
    with pytest.raises(InputError, match="line 4: "):
        replay(table.format("x"), **columns)


def test_many_messages_that_are_due_before_they_are_sent_get_a_note(replay):
    columns = {"at": {"column": "at"}, "due": {"column": "due"}}
    past, future = "2025-03-14 20:00:00,2025-03-14 08:00:00\n", "2025-03-14 20:00:00,2025-03-15 08:00:00\n"
    (note,) = replay("at,due\n" + past * 3, **columns).notes
    assert note.startswith("3 of the 3 messages of publisher 'p' are due before") and "12 h" in note
    assert replay("at,due\n" + past + future * 30, **columns).notes == []
