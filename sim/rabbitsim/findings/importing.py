"""Findings about what an import of definitions leaves out, ignores or trips over."""

from collections.abc import Iterable

from rabbitsim.core import rules_for
from rabbitsim.errors import shown
from rabbitsim.findings.catalogue import Code
from rabbitsim.findings.finding import Finding, Severity, folded, worst_first
from rabbitsim.topology import Remark
from rabbitsim.wording import listed

_Words = tuple[Code, Severity, str, str]  # the last two are the evidence and the remedy

_NOUNS = {
    "exchanges": "Exchange",
    "queues": "Queue",
    "policies": "Policy",
    "operator_policies": "Operator policy",
    "vhosts": "Virtual host",
}
_ON_A_REAL_BROKER = "Check that part on a real broker."
_NO_MIRRORING = "Remove the `ha-*` settings, and use quorum queues where you need replicas."


def import_findings(remarks: Iterable[Remark]) -> list[Finding]:
    """Worst first, with long runs of like findings folded."""
    return worst_first(folded(map(import_finding, remarks)))


def import_finding(remark: Remark) -> Finding:
    subject = f"{_NOUNS.get(remark.section)} {shown(remark.name)}"
    if remark.section == "bindings":
        subject = f"The binding from {shown(remark.facts['source'])} to {shown(remark.name)}"
    code, severity, evidence, remedy = _slip(remark, subject) or _omission(remark, subject)
    name = remark.facts["end"][1] if remark.kind == "missing-end" else remark.name
    return Finding(
        code=code, severity=severity, object=name, evidence=evidence, remedy=remedy, vhost=remark.vhost
    )


def _slip(remark: Remark, subject: str) -> _Words | None:
    facts, name, code, remedy = remark.facts, shown(remark.name), Code.DEFINITIONS_SLIP, "Correct the entry."
    match remark.kind:
        case "unknown-section":
            evidence, remedy = f"A broker ignores all that is under {name}.", f"Spell it `{facts['meant']}`."
        case "repeated-key":
            evidence = f"The key {name} occurs twice in one object. A broker reads only the first."
            remedy = "Merge the two."
        case "vhost-not-listed":
            evidence = f"{subject} is not in `vhosts`, so an import fails unless it exists."
            remedy = "Add it to `vhosts`."
        case "entries-without-vhost":
            evidence = (
                f"Some entries have no `vhost`, so a whole-broker import fails. They go to {name} here."
            )
            remedy = "Give every entry its `vhost`."
        case "misspelt-key":
            evidence = f"{subject}: a broker ignores the key {shown(facts['key'])}, "
            evidence += f"which looks like `{facts['meant']}`."
        case "null-key":
            evidence = f"{subject}: `{facts['key']}` is null, on which a broker's import can fail; "
            evidence += "it is taken as absent here."
        case "no-destination-type":
            evidence = (
                f"{subject}: without `destination_type` a broker's import fails; a queue is assumed here."
            )
        case "defined-twice":
            evidence = f"{subject} is defined twice, in different ways. A broker keeps either; the first is used here."
            remedy = "Remove one."
        case "default-type-ignored":
            evidence = f"The default queue type of virtual host {name} is {facts['actual']}, not {facts['written']}: "
            evidence += "an import reads `default_queue_type` only inside `metadata`."
            code, remedy = Code.SETTING_IGNORED, "Move it into `metadata`."
        case "type-ignored":
            evidence = f"{subject} is imported as a {facts['actual']} queue: "
            evidence += f"a broker ignores its `type`, {shown(facts['written'])}."
            code, remedy = Code.SETTING_IGNORED, "Give the type as `x-queue-type` in its `arguments`."
        case "reserved-name":
            evidence = f"{subject} is left out: a broker's import skips the names that it reserves, "
            evidence += "such as those with `amq.`."
            code = Code.SETTING_IGNORED
            remedy = "Remove it and its bindings, on which an import fails; its client declares it again."
        case "default-exchange":
            evidence = f"{subject} is left out: the default exchange takes no bindings, and routes by queue name alone."
            code, remedy = Code.SETTING_IGNORED, "Remove it."
        case _:
            return None
    return code, "warning", evidence, remedy


def _omission(remark: Remark, subject: str) -> _Words:
    facts = remark.facts
    match remark.kind:
        case "malformed":
            section = "parameters" if remark.section == "operator_policies" else remark.section
            evidence = f"{subject} (entry {facts['number']} of `{section}`) is left out: {facts['fault']}."
            return Code.REFUSED_BY_BROKER, "error", evidence, "Correct the entry."
        case "refused":
            return _refusal(remark, subject)
        case "retired-keys":
            return _retired_keys(remark, subject)
        case "missing-end":
            section, name = facts["end"]
            remedy = "Add the queue, or remove the binding."
            if section == "exchanges":
                remedy = (
                    "Add the exchange, or remove the binding. `rabbitmqctl` exports no internal exchanges."
                )
            evidence = (
                f"{_NOUNS[section]} {shown(name)} is not in the file, and a broker's import fails on a "
            )
            evidence += (
                f"binding to or from it. {subject} with key {shown(facts['routing_key'])} is left out."
            )
            return Code.BINDING_TARGET_MISSING, "error", evidence, remedy
        case "plugin-keys":
            evidence = f"{subject} sets {listed(facts['keys'])} for a plugin that is not simulated. "
            return Code.NOT_MODELLED, "warning", evidence + "Its other settings apply.", _ON_A_REAL_BROKER
        case "broker-events":
            evidence = f"{subject} carries the broker's own events, which are not simulated. Its bindings are left out."
            return Code.NOT_MODELLED, "info", evidence, _ON_A_REAL_BROKER
    what = "is a stream" if remark.kind == "stream" else f"routes as {shown(facts['type'])}"
    evidence = f"{subject} {what}, which is not simulated. It is left out, with its bindings."
    return Code.NOT_MODELLED, "warning", evidence, _ON_A_REAL_BROKER


def _retired_keys(remark: Remark, subject: str) -> _Words:
    keys = remark.facts["keys"]
    evidence = (
        f"{subject} sets {listed(keys, 6)}, so RabbitMQ {remark.facts['version']} refuses to import it. "
        f"It works on {' and '.join(remark.facts['accepted_by'])}. Here it is kept, as on a node that was upgraded "
        "in place: its other settings apply, but not to quorum queues."
    )
    remedy = _NO_MIRRORING if keys[0].startswith("ha-") else f"Remove {listed(keys)}."
    return Code.UNSUPPORTED_IN_VERSION, "error", evidence, remedy


def _refusal(remark: Remark, subject: str) -> _Words:
    reason, others, delayed = (remark.facts[key] for key in ("reason", "accepted_by", "delayed"))
    evidence = f"{subject} is left out, because RabbitMQ {remark.facts['version']} refuses it: "
    evidence += reason[:500].rstrip(".") + "."
    if others:
        evidence += f" It works on {' and '.join(others)}."
    lacks_plugin = delayed and not rules_for(remark.facts["version"]).has_delay_plugin
    if lacks_plugin:
        remedy = "Move to a delay that needs no plugin; `rabbitsim compare` tries each on your traffic."
    elif "transient_nonexcl_queues" in reason:
        remedy = "Make it durable, with `x-expires` if it should go away when unused."
    elif "'x-max-priority'" in reason and "quorum" in reason:
        remedy = "Remove `x-max-priority`: a quorum queue has priorities of its own from 4.0 on."
    elif "expected integer, got longstr" in reason:
        remedy = "Write a whole number, without quotes or a unit. Times are in milliseconds."
    else:
        remedy = (
            "Correct the binding." if remark.section == "bindings" else "Correct or remove the setting named."
        )
    return (
        Code.UNSUPPORTED_IN_VERSION if others or lacks_plugin else Code.REFUSED_BY_BROKER,
        "error",
        evidence,
        remedy,
    )
