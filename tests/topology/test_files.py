"""Definitions as brokers and people write them, and as rabbitsim writes them again."""

import json

import pytest

import rabbitsim
from definitions.parts import binding, exchange, export, policy, queue
from rabbitsim import InputError
from rabbitsim.topology import Policy, Topology, export_additions, export_whole, read_definitions

CAP = {"pattern": ".*", "apply-to": "queues", "priority": 0, "definition": {"max-length": 3}}
ONE_VHOST = {
    "queues": [{"name": "work", "arguments": {}}],
    "parameters": [{"component": "operator_policy", "name": "cap", "value": CAP}],
}


def pending(tmp_path, definitions, queue, **keys):
    """How many of ten messages a queue keeps, and the findings."""
    (path := tmp_path / "definitions.json").write_text(json.dumps(definitions))
    publishers = {"app": {"routing_key": queue, "count": 10, "arrivals": "burst"}}
    result = rabbitsim.run(rabbitsim.Scenario(definitions=path, publishers=publishers, **keys))
    return result.summary["outcomes"]["pending"], result.findings


def test_rabbitmqctl_writes_an_operator_policy_as_a_list_of_pairs(tmp_path):
    value = CAP | {"definition": [["max-length", 3], ["message-ttl", 86_400_000]]}
    parameters = [{"vhost": "/", "component": "operator_policy", "name": "cap", "value": value}]
    definitions = export(queue("work"), parameters=parameters)
    assert rabbitsim.check(definitions, "3.13").passed
    assert pending(tmp_path, definitions, "work", until="1h")[0] == 3


def test_a_file_that_names_no_virtual_host_takes_the_one_given(tmp_path):
    assert pending(tmp_path, ONE_VHOST, "work", vhost="prod")[0] == 3
    assert list(read_definitions(ONE_VHOST, "prod").vhosts) == ["prod"]
    assert read_definitions(ONE_VHOST).nameless and not read_definitions(ONE_VHOST, "prod").nameless
    assert not read_definitions(ONE_VHOST | {"original_vhost_name": "shop"}).nameless


@pytest.mark.parametrize("version", ["4.2", "4.3"])
def test_a_mirroring_policy_applies_as_after_an_upgrade(tmp_path, version):
    """A real node that went from 3.13.7 to 4.2.5 limited the classic queue, and not the quorum queue."""
    mirrored = policy("ha", ".", ha_mode="all", max_length=2)
    definitions = export(queue("classic"), queue("quorum", queue_type="quorum"), mirrored)
    assert pending(tmp_path, definitions, "classic", broker={"version": version})[0] == 2
    assert pending(tmp_path, definitions, "quorum", broker={"version": version})[0] == 10
    [error] = [each for each in rabbitsim.check(definitions, version).findings if each.severity == "error"]
    assert (error.code, error.object) == ("unsupported-in-version", "ha") and "'ha-mode'" in error.evidence


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-8-sig"])
def test_a_file_that_powershell_saved_opens(tmp_path, encoding):
    path = tmp_path / "definitions.json"
    path.write_text(json.dumps(export(queue("订单")), ensure_ascii=False, indent=2), encoding, newline="\r\n")
    assert list(read_definitions(path).vhosts["/"].queues) == ["订单"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('# ours\nresource "rabbitmq_queue" "work" {\n  name = "work"\n}\n', "Terraform"),
        ('module "broker" {\n  source = "./rabbitmq"\n}\n', "Terraform"),
        ('{"version": 4, "terraform_version": "1.9.0", "resources": []}', "Terraform"),
        ('{"resource": {"rabbitmq_exchange": {"orders": {}}}}', "Terraform"),
        ("---\napiVersion: rabbitmq.com/v1beta1\nkind: Queue\nspec: {name: work}\n", "Kubernetes"),
        ('{"apiVersion": "v1", "kind": "List", "items": []}', "Kubernetes"),
    ],
)
def test_other_descriptions_of_a_broker_are_named(tmp_path, text, kind, encoding):
    (path := tmp_path / "main").write_text(text, encoding)
    with pytest.raises(InputError, match=f"this is a {kind} file.*rabbitmqctl export_definitions"):
        rabbitsim.check(path)


def test_the_brokers_own_log_exchange_deserves_no_warning():
    log = exchange("amq.rabbitmq.log", "topic") | {"internal": True}
    assert rabbitsim.check(export(log)).findings == []
    found = rabbitsim.check(export(log, queue("logs"), binding("amq.rabbitmq.log", "logs", "#"))).findings
    assert [(each.severity, each.code) for each in found] == [("info", "not-modelled")]


def test_a_whole_export_keeps_what_is_not_modelled_and_no_credentials():
    about = {"description": "Production", "tags": ["pci"], "default_queue_type": "quorum"}
    uris = ["amqp://bob:s3c/r@3t@old/a?heartbeat=5", "amqps://new?password=s3cr3t&verify=verify_peer"]
    shovel = {"src-uri": uris, "src-queue": "log", "dest-password": "s3cr3t"}
    definitions = export(
        *(
            queue("log", queue_type="stream"),
            exchange("hash", "x-consistent-hash"),
            binding("hash", "log", "1"),
        ),
        policy("federate", "^hash$", federation_upstream_set="all", ha_mode="all"),
        vhosts=[{"name": "/", "limits": [], "metadata": about}],
        parameters=[
            {"vhost": "/", "component": "shovel", "name": "move", "value": shovel},
            {"vhost": "/", "component": "operator_policy", "name": "cap", "value": CAP},
        ],
        users=[{"name": "bob", "password": "s3cr3t"}],
    )
    read = read_definitions(definitions)
    assert read.vhosts["/"].parameters[0].had_credentials and read.dropped == {"users": 1}
    written = export_whole(read.vhosts, "4.2.5")
    clean = {"src-uri": ["amqp://old/a?heartbeat=5", "amqps://new?verify=verify_peer"], "src-queue": "log"}
    definitions["parameters"][0]["value"] = clean
    definitions["exchanges"][0] |= {"auto_delete": False, "internal": False}
    del definitions["users"]
    assert written == definitions | {"rabbitmq_version": "4.2.5", "global_parameters": []}


def test_additions_hold_only_what_is_new_and_guess_no_virtual_host():
    before = read_definitions(ONE_VHOST).vhosts["/"]
    after = before.with_items(before.items())
    after.exchange("delay", "fanout")
    after.queue("wait")
    after.bind("delay", "wait")
    after.add(Policy("clear", "^wait$", {"max-length": 9}))
    flags = {"durable": True, "auto_delete": False}
    added = export_additions({None: after.without(before)})
    assert added["exchanges"] == [
        {"name": "delay", "type": "fanout", "internal": False, "arguments": {}} | flags
    ]
    assert added["queues"] == [{"name": "wait", "arguments": {"x-queue-type": "classic"}} | flags]
    assert added["parameters"] == [] and "vhost" not in json.dumps(added)
    named = export_additions({"prod": after.without(before)})
    assert "vhosts" not in named and named["bindings"][0]["vhost"] == named["policies"][0]["vhost"] == "prod"
    assert after.without(after) == Topology()


def test_public_exports_survive_being_written_again(shared):
    paths = sorted((shared / "definitions").glob("*.json"))
    assert paths
    for path in paths:
        read = read_definitions(path)
        assert read_definitions(export_whole(read.vhosts, "4.2.5")).vhosts == read.vhosts


@pytest.mark.parametrize(
    "uri", ["amqps://h?password=p@s3cr3t&a=1", "amqp://u:p@h?token=@s3cr3t", "amqp://s3cr3t:a?pass=b@h"]
)
def test_a_secret_with_an_at_sign_in_a_query_is_dropped_whole(uri):
    shovel = {"vhost": "/", "component": "shovel", "name": "move", "value": {"src-uri": uri}}
    [parameter] = read_definitions({"parameters": [shovel], "vhosts": [{"name": "/"}]}).vhosts["/"].parameters
    assert parameter.had_credentials and "s3cr3t" not in parameter.value["src-uri"]


@pytest.mark.parametrize(("priority", "passed"), [(2.0, True), (1.5, True), (float("inf"), False)])
def test_a_priority_is_any_number(priority, passed):
    assert rabbitsim.check({"policies": [CAP | {"name": "cap", "priority": priority}]}).passed == passed


@pytest.mark.parametrize("written_in", ["definitions", "scenario"])
@pytest.mark.parametrize(("other", "kept"), [(1, 3), (1.25, 3), (1.75, 5), (2, 5)])
def test_a_priority_with_a_fraction_ranks_by_its_value(other, kept, written_in, tmp_path):
    policies = {
        "other": {"pattern": "", "definition": {"max-length": 5}, "priority": other},
        "half": {"pattern": "", "definition": {"max-length": 3}, "priority": 1.5},
    }
    path = tmp_path / "definitions.json"
    path.write_text(json.dumps({"policies": [{"name": name, **each} for name, each in policies.items()]}))
    scenario = {"queues": {"q": {}}, "publishers": {"app": {"routing_key": "q", "count": 9}}}
    scenario |= {"definitions": str(path)} if written_in == "definitions" else {"policies": policies}
    assert rabbitsim.run(scenario).summary["outcomes"]["pending"] == kept


def test_definitions_pasted_into_a_scenario_are_refused_without_their_passwords():
    with pytest.raises(InputError, match="definitions") as refusal:
        rabbitsim.run({"definitions": {"users": [{"name": "bob", "password": "s3cr3t"}]}})
    assert "s3cr3t" not in str(refusal.value)


def test_connect_refuses_a_bare_url_without_its_password():
    with pytest.raises(InputError, match="URLParameters") as refusal:
        rabbitsim.Broker().connect("amqp://bob:s3cr3t@localhost")
    assert "s3cr3t" not in str(refusal.value)


@pytest.mark.parametrize(("version", "remedy"), [("3.13", "Correct or remove"), ("4.3", "needs no plugin")])
def test_only_a_version_without_the_plugin_advises_leaving_it(version, remedy):
    arguments = {"x-delayed-type": "direct", "alternate-exchange": 5}
    exchange = {"name": "later", "type": "x-delayed-message", "arguments": arguments}
    [finding] = rabbitsim.check({"exchanges": [exchange]}, version).findings
    assert remedy in finding.remedy
