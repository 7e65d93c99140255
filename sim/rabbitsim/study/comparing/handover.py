"""The files with which a strategy is taken to a real broker: what to import, and the steps."""

from collections import Counter
from collections.abc import Iterator

from rabbitsim.core import Cluster
from rabbitsim.errors import shown
from rabbitsim.files.authorship import signed_json, signed_text
from rabbitsim.simulation import arrange
from rabbitsim.simulation.arrangement import VhostArrangement
from rabbitsim.strategies.instructions import sending_steps
from rabbitsim.strategies.twins import PLUGIN_HOLDS, Retirement, retirement
from rabbitsim.study.comparing.trial import Trial
from rabbitsim.topology import Topology, export_additions, without_plugin
from rabbitsim.wording import counted, listed, printable

Step = tuple[str, list[str]]
"""What to do, and its details."""

_MOST_LISTED = 50


def handover_files(trial: Trial) -> dict[str, str]:
    """The text of each, by its name."""
    scenario, traffic = trial.variant.scenario, trial.variant.traffic
    arrangement = arrange(scenario, traffic, Cluster(scenario.broker.rules))
    used = [each for each in arrangement.vhosts.values() if each.plans or any(_additions(each).items())]
    additions = {each.declared.vhost: _additions(each) for each in used}
    if None in additions and len(used) > 1:
        text = "the file names no virtual host, and an export for several must. Name it with `vhost`"
        raise scenario.error(("definitions",), text)
    lines = [f"{trial.name}, for the scenario {scenario.name!r}"]
    if trial.objection:
        lines += ["", f"NOT RECOMMENDED. {trial.objection}"]
    for each in used:
        if len(used) > 1:
            lines += ["", f"In virtual host {each.declared.vhost!r}:"]
        steps = [*_importing(trial, each, additions[each.declared.vhost]), *_sending(each), *_retiring(each)]
        for number, (step, details) in enumerate([*steps, *_before_an_upgrade(each)], 1):
            lines += ["", f"{number}. {step}", *(f"   - {detail}" for detail in details)]
    exported = export_additions(additions)
    return {
        f"{trial.name}.json": signed_json(exported),
        f"{trial.name}.txt": signed_text("\n".join(map(printable, lines))),
    }


def _additions(arrangement: VhostArrangement) -> Topology:
    """What a scenario declares beside a definitions file is not on the broker either."""
    declared, setup = arrangement.declared, arrangement.setup
    if declared.imported is None:
        return setup.additions
    own = declared.written.without(declared.imported)
    new = [
        item
        for item in (without_plugin(own) if declared.made_plain else own).items()
        if item.section == "bindings" or item.name not in getattr(declared.imported, item.section)
    ]
    return declared.written.with_items([*new, *setup.additions.items()])


def _importing(trial: Trial, arrangement: VhostArrangement, additions: Topology) -> Iterator[Step]:
    declared, file = arrangement.declared, f"{trial.name}.json"
    if declared.imported is not None:
        for item in declared.written.without(declared.imported).items():
            if item.section != "bindings" and item.name in getattr(declared.imported, item.section):
                yield f"The scenario has its own version of {shown(item.name)}. Change that yourself.", []
    remarks = [remark for plan in arrangement.plans if plan.delay_ms.any() for remark in plan.remarks]
    details = list(dict.fromkeys([*trial.variant.notes, *arrangement.setup.changes, *remarks]))
    details += trial.limits if trial.safe else []
    if not (counts := Counter(item.section for item in additions.items())):
        yield f"There is nothing to import, and {file} is empty.", details
        return
    if declared.vhost is None:
        how = (
            f"Import {file}. Your definitions name no virtual host, so it names none either: pick yours under "
            "'Import definitions' in the management interface, or POST the file to /api/definitions/VHOST."
        )
    else:
        how = f"Import {file} into virtual host {declared.vhost!r}: rabbitmqctl import_definitions {file}"
    amounts = ", ".join(f"{section.replace('_', ' ')}: {count:,}" for section, count in counts.items())
    yield (
        how,
        [
            f"It only adds to the topology of the scenario ({amounts}), and changes nothing that exists.",
            "The import goes on after the command returns. Wait until its bindings are there.",
            *details,
        ],
    )


def _sending(arrangement: VhostArrangement) -> Iterator[Step]:
    for name, plan in arrangement.publishers.items():
        if plan.delay_ms.any():
            yield (
                f"Change publisher {name!r}. Its user needs write permission on what it publishes to.",
                sending_steps(plan),
            )
    for name, (_, plan) in arrangement.retries.items():
        yield f"Change how consumer {name!r} retries.", sending_steps(plan)


def _retiring(arrangement: VhostArrangement) -> Iterator[Step]:
    setup = arrangement.setup
    leaving = [name for name in setup.twinned if name in arrangement.declared.made_plain]
    if not leaving:
        return
    yield (
        "Move all other clients away from the delayed exchanges. Each has a plain twin with the same bindings.",
        [
            f"Publish to {shown(setup.twinned[name])} and bind to it, in place of {shown(name)}, which no client may "
            "declare any more."
            for name in leaving
        ],
    )
    yield (
        "Wait until the plugin has released its last message. That takes the longest delay in use.",
        [f"On every node, this must give 0: {PLUGIN_HOLDS}"],
    )
    for name in leaving:
        yield (
            f"Delete the delayed exchange {shown(name)}.",
            list(_deleting(retirement(name, setup.twinned, setup.with_additions))),
        )
    if others := [name for name in arrangement.declared.made_plain if name not in leaving]:
        yield (
            f"No message of the scenario goes to {listed(others, _MOST_LISTED)}, so those stay delayed exchanges.",
            [],
        )


def _deleting(way: Retirement) -> Iterator[str]:
    twin = shown(way.twin)
    for binding in way.bindings:
        arguments = f" and the arguments {binding.arguments}" if binding.arguments else ""
        yield f"First bind exchange {twin} to {shown(binding.source)}, with the key {binding.routing_key!r}{arguments}."
    for policy in way.policies:
        yield f"First change policy {shown(policy.name)} to name {twin}."
    if way.dependants:
        yield (
            f"Its name is in the arguments of {listed([each.name for each in way.dependants], _MOST_LISTED)}, and "
            "what they send it while it is gone is lost. So first stop their publishers, and wait until such "
            f"queues are empty. Delete it, declare it again with the type, arguments and bindings of {twin}, and "
            "start the publishers."
        )


def _before_an_upgrade(arrangement: VhostArrangement) -> Iterator[Step]:
    written = arrangement.declared.written
    details = [
        f"{'Operator policy' if policy.operator else 'Policy'} {shown(policy.name)}: {', '.join(keys)}."
        + " It has no other keys. Give it `queue-version: 2`, which does nothing, so that no other policy takes over."
        * (len(keys) == len(policy.definition))
        for policy in (*written.policies.values(), *written.operator_policies.values())
        if (keys := [key for key in policy.definition if key.startswith("ha-")])
    ]
    if details:
        yield (
            f"RabbitMQ 4 has no mirrored queues. For an upgrade, remove the `ha-*` keys of "
            f"{counted(len(details), 'policy', 'policies')}, and keep the other keys. Those then reach "
            "quorum queues too, unless `apply-to` is `classic_queues`. `rabbitsim migrate` plans that.",
            details,
        )
