"""Where a run goes beyond what its profile measured, or what the delay plugin is made for."""

from rabbitsim.core import CLASSIC
from rabbitsim.findings.of_run.load import PLUGIN_LIMITS
from rabbitsim.records.record import Record
from rabbitsim.scenario import Scenario
from rabbitsim.wording import span

PLUGIN_DESIGN_LIMIT = 100_000
KUBERNETES_GRACE_US = 30_000_000


def out_of_range(record: Record, scenario: Scenario | None) -> list[str]:
    profile, timeline = record.profile, record.timeline
    measured = profile.measured
    if measured is None:
        return []
    notes = []
    if measured.version != record.version:
        notes.append(
            f"The cost profile `{profile.name}` was measured on RabbitMQ {measured.version}, "
            f"and this run is on {record.version}."
        )
    if record.nodes > 1:
        notes.append(
            f"The cost profile `{profile.name}` was measured on one node, and each of the {record.nodes} has those "
            "costs. Copying to other nodes (quorum members, mirrors) and the network between nodes cost nothing here."
        )
    held = max(
        timeline.of_node("peak_delayed").max(initial=0), timeline.of_queues("peak_ready").max(initial=0)
    )
    levels = max((queue.top_level for queue in record.queues if queue.type == CLASSIC), default=0)
    for what, reached, most in (
        ("messages held at once", held, measured.messages_held),
        ("bytes in a message", record.largest_bytes or 0, measured.size_bytes),
        ("as x-max-priority", levels, measured.max_priority),
        ("queues in use", (timeline.entered > 0).sum(), measured.queues),
    ):
        if reached > most:
            notes.append(
                f"This run has {reached:,} {what}, and the cost profile was measured up to {most:,}."
            )
    transient = scenario and not all(each.settings.persistent for each in scenario.producers().values())
    if transient and profile.name == "reference":
        notes.append(
            "The cost profile `reference` was measured with persistent messages, and this run has others."
        )
    used = {"node", "channel", *(queue.type for queue in record.queues)}
    if record.plugin_writes:
        used.add("plugin")
    if borrowed := [key for key in profile.from_reference if key.split(".")[0] in used]:
        notes.append(
            f"The cost profile `{profile.name}` takes these costs from `reference`: {', '.join(borrowed)}."
        )
    return notes


def remarks(record: Record, scenario: Scenario | None) -> list[str]:
    notes = [*record.changes, *record.profile.notes]
    if record.peak_in_plugin >= PLUGIN_DESIGN_LIMIT:
        notes.append(f"The delay plugin held {record.peak_in_plugin:,} messages at once. {PLUGIN_LIMITS}")
    for name, consumer in scenario.consumers.items() if scenario else ():
        longest_us = record.workforces[name].longest_leaving_us
        if consumer.autoscale and consumer.autoscale.grace_us is None and longest_us > KUBERNETES_GRACE_US:
            notes.append(
                f"A worker of {name!r} that was scaled down took {span(longest_us)} to finish its message. "
                "By default Kubernetes kills it after 30 s; `autoscale: {grace: 30s}` simulates that."
            )
    return notes
