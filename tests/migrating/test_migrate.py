"""`migrate`: what it changes, what it says, and what its rehearsal notices."""

import ast
import json
import os
import re
import shlex

import pytest

import rabbitsim
from definitions.parts import binding, exchange, export, policy, queue
from migrating.plans import PlanText
from rabbitsim.core import merged, rules_for
from rabbitsim.study.migrating import FILES
from rabbitsim.study.migrating.rewriting import loaded
from rabbitsim.topology import read_definitions
from strategies.random_topologies import Broker
from strategies.shop import FAULTS

SEEDS = range(*map(int, os.environ.get("RABBITSIM_TOPOLOGIES", "0:4").split(":")))
LATER = [
    exchange("later", "x-delayed-message", delayed_type="direct"),
    queue("work"),
    binding("later", "work", "k"),
]
MIRRORED = policy("ha", ".*", ha_mode="all")
SHOP = {"exchange": "later", "routing_key": "k", "count": 20, "arrivals": {"every": "1s"}, "delay": "1min"}


def old(*entries, **others):
    return export(*entries, **({"rabbit_version": "3.13.7"} | others))


def named(definitions, section):
    return {each["name"]: each for each in definitions[section]}


def planned(tmp_path, *arguments, **options):
    migration = rabbitsim.migrate(*arguments, **options)
    migration.save(tmp_path / "out")
    return migration, PlanText(tmp_path / "out")


def settings(definitions, version, vhost="/"):
    """What policies give each queue, but for the keys that do nothing."""
    host = loaded(read_definitions(definitions).vhosts[vhost], rules_for(version))
    return {
        name: {
            key: value
            for key, value in merged(
                host.policies.best(name, each.type), host.operator_policies.best(name, each.type)
            ).items()
            if not key.startswith(("ha-", "queue-"))
        }
        for name, each in host.queues.items()
    }


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return planned(tmp_path_factory.mktemp("shop"), FAULTS / "shop.json", scenario=week())


def week():
    return rabbitsim.load_scenario(
        FAULTS / "week.yaml", {"publishers.reminders.count": 300, "publishers.timeouts.count": 300}
    )


def test_the_shop_passes_check_with_only_its_shovel_to_settle(shop):
    migration, plan = shop
    assert not rabbitsim.check(FAULTS / "shop.json", "4.3").passed
    assert rabbitsim.check(plan.folder / "definitions.json", "4.3").passed
    [point] = migration.to_settle
    assert "Shovel 'to-iot-delayed' feeds the delayed exchange 'commands.delayed'" in point
    queues = named(migration.definitions, "queues")
    assert queues["cache.invalidate"]["durable"] and queues["orders.reminders"]["arguments"] == {
        "x-queue-type": "quorum"
    }
    assert "It had the priorities 0 to 10" in plan.text and "delivery limit" in plan.text


def test_what_is_not_simulated_is_carried_over_and_listed(shop):
    migration, plan = shop
    source, after = json.loads((FAULTS / "shop.json").read_text()), migration.definitions
    for section, name in [
        ("queues", "events.log"),
        ("exchanges", "events.hash"),
        ("parameters", "to-analytics"),
    ]:
        assert named(after, section)[name] == named(source, section)[name] and f"'{name}'" in plan.text
    assert [each for each in after["bindings"] if each["vhost"] == "analytics"] == source["bindings"][-3:]


def test_a_week_of_delay_is_rehearsed_in_each_stage_despite_the_operator_policy(shop):
    migration, _ = shop
    own = [stage for stage in migration.rehearsal if stage.traffic == "week"]
    assert [stage.name for stage in own] == [
        "the cut-over",
        "declaring queues again",
        "a rolling restart",
        "RabbitMQ 4.3",
    ]
    assert [(stage.summary["outcomes"]["acked"], stage.summary["early"]) for stage in own] == [(600, 0)] * 4
    cut_over = own[0].summary
    assert 0 < cut_over["writes"] - sum(each["entered"] for each in cut_over["queues"].values()) < 310
    assert own[3].summary["versions"]["rabbitmq"].startswith("4.3")
    # The rehearsal had to add nothing to the files.
    assert {
        stage.summary["queues_created"] - stage.without["queues_created"]
        for stage in own
        if stage is not own[1]
    } == {47}
    found = {each["code"] for stage in migration.rehearsal for each in stage.summary["findings"]}
    assert "unsupported-in-version" not in found
    assert {stage.traffic for stage in migration.rehearsal} == {"week", "guessed traffic"}


def test_the_plan_is_in_order_with_a_way_back_from_each_change(shop):
    _, plan = shop
    assert list(plan.steps()) == [
        "Prepare",
        "Import the additions",
        "Move the publishers",
        "Wait until the plugin is empty",
        "Change the policies",
        "Declare queues again",
        "Delete the delayed exchanges and the plugin",
        "Upgrade to RabbitMQ 4.2",
        "Upgrade to RabbitMQ 4.3",
    ]
    assert plan.text.count("**To go back:**") == 8 and re.search(
        r"In the rehearsal that is (6\.9|7)", plan.text
    )
    assert "It adds 71 queues and 76 exchanges" in plan.text
    assert "write permission on 'delay.ladder', 'delay.ladder.urgent', 'orders.delayed.plain'" in plan.text
    page = (plan.folder / "report.html").read_text()
    assert "Before: the export" in page and "After: definitions.json" in page


@pytest.mark.parametrize(
    ("release", "to", "path"),
    [
        ("3.11.9", "4.3", ["3.12", "3.13", "4.2", "4.3"]),
        ("4.0.5", "4.3", ["4.2", "4.3"]),
        ("4.2.5", "4.2", []),
    ],
)
def test_no_series_that_rabbitmq_requires_is_skipped(release, to, path, tmp_path):
    _, plan = planned(tmp_path, old(queue("work"), rabbit_version=release), to)
    assert re.findall(r"Upgrade to RabbitMQ (\S+)", plan.text) == path


@pytest.mark.parametrize("seed", SEEDS)
def test_on_a_random_broker_every_queue_keeps_its_settings_and_its_messages(seed):
    broker = Broker(seed, "3.13")
    for each in broker.policies:
        each["definition"] = broker.random.choice([each["definition"], {}]) | broker.random.choice(
            [{"ha-mode": "all"}] * 2 + [{"max-length": 999}]
        )
        each["apply-to"] = broker.random.choice(["all", "classic_queues", "queues"])
    source = broker.definitions() | {"rabbit_version": "3.13.7"}
    migration = rabbitsim.migrate(source)
    after = settings(migration.definitions, "4.3")
    assert {name: after[name] for name in named(source, "queues")} == settings(source, "3.13")
    assert not any(after[name] for name in after.keys() - named(source, "queues").keys())
    for section in ("exchanges", "queues", "policies", "parameters"):
        assert not named(migration.additions, section).keys() & named(source, section).keys()
    assert "x-delayed" not in json.dumps(migration.definitions)
    assert len(migration.rehearsal) >= 3 and not any(stage.problem for stage in migration.rehearsal)
    assert not migration.harms or any("alternate exchange" in each for each in migration.to_settle), migration


def test_a_policy_that_passed_a_quorum_queue_by_still_does():
    short = policy("short", ".*", ha_mode="all", message_ttl=5)
    migration = rabbitsim.migrate(old(short, queue("mirrored"), queue("safe", queue_type="quorum")))
    assert settings(migration.definitions, "4.3") == {"mirrored": {"message-ttl": 5}, "safe": {}}


@pytest.mark.parametrize(
    ("entry", "arguments", "said"),
    [
        (
            queue("q", queue_version=1, max_length=9),
            {"x-max-length": 9, "x-queue-type": "quorum"},
            "loses `x-queue-version`",
        ),
        (
            queue("q", overflow="reject-publish-dlx"),
            {"x-overflow": "reject-publish-dlx"},
            "stays a classic queue",
        ),
        (
            queue("q", durable=False, queue_master_locator="random"),
            {"x-queue-type": "quorum"},
            "becomes durable",
        ),
    ],
)
def test_each_change_to_a_queue_is_said(entry, arguments, said, tmp_path):
    migration, plan = planned(tmp_path, old(MIRRORED, entry))
    [after] = migration.definitions["queues"]
    assert (after["durable"], after["arguments"], migration.passed) == (True, arguments, True)
    assert said in plan.text


def test_a_queue_keeps_the_type_that_it_has_on_the_broker():
    vhosts = [{"name": "/", "metadata": {"default_queue_type": "quorum"}}]
    migration = rabbitsim.migrate(old(queue("q", max_priority=3) | {"type": "classic"}, vhosts=vhosts))
    assert migration.definitions["queues"][0]["arguments"] == {"x-max-priority": 3, "x-queue-type": "classic"}
    assert migration.passed


def test_all_that_leads_to_a_delayed_exchange_leads_to_its_twin(tmp_path):
    feeders = [
        exchange("front", "fanout"),
        binding("front", "later", kind="exchange"),
        queue("a", dlx="later", key="k"),
        queue("b"),
    ]
    migration, plan = planned(
        tmp_path, old(*LATER, *feeders, policy("p", "^b$", dead_letter_exchange="later"))
    )
    assert '"later"' not in json.dumps(
        [each for section in ("queues", "policies", "exchanges") for each in migration.definitions[section]]
    )
    # Any sooner, a message that the plugin is to delay would also go at once.
    assert not any(each["source"] == "front" for each in migration.additions["bindings"])
    deleting = plan.steps()["Delete the delayed exchanges and the plugin"][0].splitlines()
    assert [line.split()[1:3] for line in deleting[:2]] == [
        ["POST", "bindings/%2F/e/front/e/later.plain"],
        ["DELETE", "exchanges/%2F/later"],
    ]
    assert "dead-letter to the delayed exchange 'later': 'a', 'b'" in migration.to_settle[0]


@pytest.mark.parametrize(
    ("entries", "point"),
    [
        (
            [binding("later", "next", "j", "exchange"), exchange("next"), binding("next", "work", "j")],
            "32 of them block",
        ),
        (
            [exchange("in", "fanout"), binding("in", "later", kind="exchange"), binding("in", "work")],
            "also to other places",
        ),
        ([exchange("delay.ladder", "topic")], "Its delayed exchanges stay"),
        ([policy("f", "^later$", federation_upstream_set="all")], "federates the delayed exchange"),
        ([queue("bad", ttl="60")], "Queue 'bad' is left out"),
        ([queue("worse") | {"durable": 7}], "The new files lack"),
    ],
)
def test_what_it_cannot_decide_is_left_to_a_person(entries, point, command, saved, tmp_path):
    status, out, _ = command("migrate", saved(old(*LATER, *entries)), "--out", "out")
    assert status == 1 and point in out and point in (tmp_path / "out/plan.md").read_text()
    assert sorted(os.listdir(tmp_path / "out")) == sorted(FILES)


def test_the_copy_that_the_plugin_gives_an_alternate_exchange_is_named_and_is_no_harm():
    later = LATER[0] | {"arguments": {"x-delayed-type": "direct", "alternate-exchange": "rest"}}
    migration = rabbitsim.migrate(
        old(later, *LATER[1:], exchange("rest", "fanout"), queue("lost"), binding("rest", "lost"))
    )
    assert not migration.harms and "a copy of every delayed message" in migration.to_settle[0]


def test_a_shovel_that_would_publish_the_x_death_of_a_wait_queue_is_named():
    shovel = {
        "vhost": "/",
        "component": "shovel",
        "name": "on",
        "value": {"src-queue": "work", "dest-queue": "far"},
    }
    assert (
        "Shovel 'on' reads delayed messages"
        in rabbitsim.migrate(old(*LATER, parameters=[shovel])).to_settle[0]
    )


@pytest.mark.parametrize(("most", "passed"), [(24, False), (25, True), (-1, True)])
def test_a_limit_on_queues_that_the_plan_would_pass_is_left_to_settle(most, passed):
    limit = {"vhost": "/", "component": "vhost-limits", "name": "limits", "value": {"max-queues": most}}
    for source in (
        old(*LATER, parameters=[limit]),
        old(*LATER, vhosts=[{"name": "/", "limits": [["max-queues", most]]}]),
    ):
        assert rabbitsim.migrate(source, scenario={"publishers": {"shop": SHOP}}).passed == passed


def test_a_delayed_exchange_of_a_type_that_is_not_simulated_gets_a_twin_of_that_type():
    hashed = exchange("later", "x-delayed-message", delayed_type="x-consistent-hash") | {"internal": True}
    migration = rabbitsim.migrate(old(hashed, queue("work"), binding("later", "work", "1")))
    assert named(migration.definitions, "exchanges")["later.plain"]["type"] == "x-consistent-hash"


def test_a_harmful_plan_opens_with_its_harm(command, saved, tmp_path):
    status, out, _ = command(
        "migrate", saved(old(*LATER)), "--out", "out", "--strategy", "{fixed-ttl: {ttl: 1s}}", "--json"
    )
    assert status == 1 and all(stage["early"] for stage in json.loads(out)["rehearsal"])
    assert re.match(
        r"# Do not carry out this plan.*\n\n.*\n\n- .* were early", (tmp_path / "out/plan.md").read_text()
    )
    assert sorted(os.listdir(tmp_path / "out")) == sorted(FILES)


def test_the_rehearsal_notices_the_delivery_limit_of_a_queue_that_was_mirrored():
    consumer = {"queue": "work", "fail": {"attempts": 30}, "on_failure": "reject-requeue"}
    scenario = {"name": "own", "publishers": {"shop": SHOP}, "consumers": {"worker": consumer}}
    migration = rabbitsim.migrate(old(*LATER, MIRRORED), scenario=scenario)
    assert [stage.harm.lost for stage in migration.rehearsal] == [0, 0, 0, 20] and not migration.passed


def test_the_rehearsal_notices_wait_queues_that_a_rolling_restart_stops():
    scenario = {
        "publishers": {"shop": SHOP | {"count": 600, "delay": "63s"}},
        "consumers": {"worker": {"queue": "work"}},
    }
    source = old(LATER[0], queue("work", queue_type="quorum"), LATER[2])
    assert not rabbitsim.migrate(source, scenario=scenario).harms
    [harm] = rabbitsim.migrate(
        source, scenario=scenario, strategy={"ladder": {"queue_type": "classic"}}
    ).harms
    assert "a rolling restart" in harm and "lost" in harm


def declared_again(*entries, app=None, worker=None):
    """That stage, for mirrored queues behind the exchange `in`."""
    publisher = {"exchange": "in", "count": 60, "arrivals": {"every": "1s"}} | (app or {})
    scenario = {"publishers": {"app": publisher}, "consumers": {"w": {"queue": "work"} | (worker or {})}}
    migration = rabbitsim.migrate(old(MIRRORED, exchange("in", "fanout"), *entries), scenario=scenario)
    stage = migration.rehearsal[1]
    assert stage.name == "declaring queues again" and migration.passed == (
        not stage.harmful and not stage.problem
    )
    return stage


@pytest.mark.parametrize("app", [{}, {"exchange": "", "routing_key": "work", "declare": ["work"]}])
def test_declaring_a_queue_again_pauses_its_consumers_and_keeps_its_messages(app):
    worker = {"fail": {"attempts": 1}, "service": "100ms"}
    stage = declared_again(queue("work", ttl=5000), binding("in", "work"), app=app, worker=worker)
    assert (stage.summary["outcomes"]["acked"], stage.harm.phrases, stage.problem) == (60, [], "")
    assert 12 <= stage.summary["lateness"]["max"] < 15
    assert stage.summary["redelivered"] == stage.without["redelivered"] == 60


def test_a_held_message_whose_expiration_ends_is_dead_lettered_as_in_its_queue():
    entries = [queue("work"), queue("wait", dlx="", key="work"), binding("in", "wait")]
    stage = declared_again(*entries, app={"expiration": "2s"})
    assert (stage.summary["outcomes"]["acked"], stage.harm.phrases, stage.problem) == (60, [], "")


def test_the_rehearsal_notices_what_the_pause_for_the_script_loses():
    assert declared_again(queue("work"), binding("in", "work"), app={"expiration": "2s"}).harm.lost > 5
    assert (
        declared_again(queue("work", max_length=3), binding("in", "work"), worker={"prefetch": 1}).harm.lost
        > 5
    )
    full = declared_again(queue("work", max_length=3, overflow="reject-publish"), binding("in", "work"))
    assert "queue 'work' has no room for the 1" in full.problem


def test_an_error_finding_that_only_the_plan_causes_is_left_to_settle():
    scenario = {
        "publishers": {"shop": SHOP | {"delay": {"uniform": ["1s", "5min"]}}},
        "consumers": {"w": {"queue": "work", "prefetch": 2}},
    }
    migration = rabbitsim.migrate(old(*LATER), scenario=scenario, strategy="consumer-hold")
    assert not migration.harms
    assert any("through RabbitMQ 4.3, it causes prefetch-held" in each for each in migration.to_settle)


def test_check_does_not_warn_of_the_additions():
    migration = rabbitsim.migrate(old(*LATER))
    assert "delay.unroutable" in named(migration.additions, "queues")
    assert {each.severity for each in migration.check_after.findings} <= {"info"}


def test_an_expectation_that_only_the_plan_misses_is_left_to_settle():
    scenario = {
        "publishers": {"shop": SHOP | {"delay": "1500ms"}},
        "consumers": {"w": {"queue": "work"}},
        "expect": ["lateness.max < 200ms"],
    }
    assert "it misses lateness.max < 200ms" in rabbitsim.migrate(old(*LATER), scenario=scenario).to_settle[0]


def test_retries_and_consumers_messages_leave_the_plugin_too(tmp_path):
    again = {"exchange": "later", "routing_key": "k", "delay": "5s"}
    first = {"queue": "first", "publish": [again], "fail": {"attempts": 1}, "retry": {"delays": ["2s"]}}
    scenario = {
        "publishers": {"shop": {"routing_key": "first", "count": 9}},
        "consumers": {"a": first, "b": {"queue": "work"}},
    }
    migration, plan = planned(tmp_path, old(*LATER, queue("first")), scenario=scenario)
    assert migration.passed and migration.rehearsal[2].summary["outcomes"]["acked"] == 18
    assert "retry.ladder" in named(migration.additions, "exchanges") and "To retry, consumer 'a'" in plan.text


def test_no_credential_is_in_any_file(command, saved, tmp_path):
    shovel = {
        "src-uri": ["amqp://u5er:s3cr3t-a@h/x"],
        "src-queue": "work",
        "dest-uri": "amqps://h?password=s3cr3t-b",
    }
    upstream = {"uri": "amqp://u5er:s3cr3t/c@d@h"}
    source = old(
        *LATER,
        users=[{"name": "u5er", "password_hash": "s3cr3t-d"}, {"name": "u5er", "password": "s3cr3t-e"}],
        permissions=[{"user": "u5er", "vhost": "/"}],
        global_parameters=[{"name": "sync", "value": {"password": "s3cr3t-f"}}],
        parameters=[
            {
                "vhost": "/",
                "component": "shovel",
                "name": "out",
                "value": shovel | {"dest-exchange": "later"},
            },
            {"vhost": "/", "component": "federation-upstream", "name": "up", "value": upstream},
        ],
    )
    _, out, _ = command("migrate", saved(source), "--out", "out", "--json")
    for text in (out, *((tmp_path / "out" / name).read_text() for name in FILES)):
        assert "s3cr3t" not in text and "u5er" not in text
    left_out = (tmp_path / "out/plan.md").read_text().partition("## Left out")[2]
    assert all(
        each in left_out for each in ("Users: 2", "shovel 'out'", "federation-upstream 'up'", "'sync'")
    )


def test_names_stay_text(tmp_path):
    name = "a'\"$(b)`c`\n```\n<script>[d](e)\\u0022"
    entries = [
        exchange(name, "x-delayed-message", delayed_type="direct"),
        queue(name),
        binding(name, name, name),
    ]
    source = old(
        *(
            each | {"vhost": name}
            for each in (*entries, policy(name, "'|.", ha_mode="all", dead_letter_exchange=name))
        ),
        vhosts=[{"name": name}],
    )
    migration, plan = planned(tmp_path, source)
    assert len(migration.rehearsal) == 4 and not migration.harms
    prose = re.sub(r"^```\w+\n.*?^```$", "", plan.text, flags=re.DOTALL | re.MULTILINE)
    assert not re.search(r"(?<!\\)(<script|\[d\])|^```", prose, re.MULTILINE)
    [line] = [each for each in plan.steps()["Change the policies"][0].splitlines() if ".kept" not in each]
    assert json.loads(shlex.split(line)[3])["definition"] == {"dead-letter-exchange": name + ".plain"}
    assert re.fullmatch(r"[\w%/.~-]+", shlex.split(line)[2])
    assert ast.literal_eval(re.search("EXCHANGES = (.*)", plan.code("pika"))[1]) == {name: False}
    assert "<script>" not in (plan.folder / "report.html").read_text()


def test_an_export_that_names_no_virtual_host_gets_none(tmp_path):
    source = json.loads(json.dumps(old(*LATER, MIRRORED, vhosts=[])).replace('"vhost": "/", ', ""))
    migration, plan = planned(tmp_path, source)
    assert "vhost" not in json.dumps([migration.additions, migration.definitions])
    assert plan.steps()["Import the additions"][0] == 'api POST definitions/"$VHOST" @additions.json\n'


def test_it_can_run_again_and_never_replaces_its_input(command, saved, tmp_path):
    path = saved(old(*LATER))
    assert [command("migrate", path, "--to", "4.3", "--out", "out")[0] for _ in range(2)] == [0, 0]
    status, _, err = command("migrate", path, "--out", ".")
    assert (status, json.loads(path.read_text())) == (2, old(*LATER)) and "is an input" in err
    again = rabbitsim.migrate(tmp_path / "out/definitions.json")
    assert again.passed and not any(again.additions.values())


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["--to", "3.13"], "4.2 or 4.3"),
        (["--to", "5"], "not modelled"),
        (["--strategy", "lader"], "Did you mean 'ladder'"),
        (["--strategy", "x-delay"], "takes the plugin's place"),
        (["--scenario", "order-reminders"], "has no such delayed exchange"),
    ],
)
def test_bad_input(words, text, command, saved, tmp_path):
    status, _, err = command("migrate", saved(old(*LATER)), "--out", "out", *words)
    assert status == 2 and text in err and not (tmp_path / "out").exists()


def test_nothing_of_a_real_export_is_dropped_unannounced(shared, tmp_path):
    paths = sorted((shared / "definitions").glob("*.json"))
    assert paths
    for path in paths:
        migration, plan = planned(tmp_path, path)
        assert_nothing_is_dropped_unannounced(path, migration, plan)


def assert_nothing_is_dropped_unannounced(path, migration, plan):
    assert (
        rabbitsim.check(plan.folder / "definitions.json", "4.3").passed or "## Settle first" in plan.text
    ), path
    source, after = json.loads(path.read_text("utf-8-sig")), migration.definitions
    text = plan.text.replace("\\", "")

    def find(section, entry, *keys):
        same = (each for each in after[section] if each.get("vhost") == entry.get("vhost", each.get("vhost")))
        return next(
            (each for each in same if all(each[key] == entry.get(key, each[key]) for key in keys)), None
        )

    for section, table in (("queues", "arguments"), ("exchanges", "arguments"), ("policies", "definition")):
        for entry in source.get(section) or []:
            kept = find(section, entry, "name")
            lost = [
                key
                for key, value in (entry.get(table) or {}).items()
                if (kept or {table: {}})[table].get(key) != value
            ]
            assert (kept and not lost) or f"'{entry['name']}'" in text, (path, entry)
            assert all(f"`{key}`" in text for key in lost if kept or section == "policies"), (path, entry)
    for entry in source.get("bindings") or []:
        if not find("bindings", entry, "source", "destination", "routing_key"):
            twin = entry | {"source": entry["source"] + ".plain"}
            assert (
                find("bindings", twin, "source", "destination", "routing_key")
                or f"'{entry['destination']}'" in text
            )
