"""What a result needs of a broker besides its ledger, as plain data, so that the broker can go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from rabbitsim.core import (
    CLASSIC,
    NEVER,
    NODE_COLUMNS,
    QUEUE_COLUMNS,
    Cluster,
    FullConsumer,
    QueueView,
    Table,
    VirtualHost,
)
from rabbitsim.findings import Finding
from rabbitsim.profiles import Profile
from rabbitsim.records.naming import Naming
from rabbitsim.records.rows import Integers
from rabbitsim.records.timeline import Timeline
from rabbitsim.scenario.traffic import Traffic
from rabbitsim.simulation.workforce import Workforce


class Incident(NamedTuple):
    """As the journal's."""

    subject: str
    detail: str
    times: int
    example: int
    exchange: str = ""
    routing_key: str = ""
    headers: Table | None = None
    attempts: int = 0
    at_us: int = 0
    duration_us: int = 0
    behind: int = -1
    renewed_us: int = -1
    timeout_us: int = -1
    limit: int = -1
    held: int = -1


class Hop(NamedTuple):
    """One step of a traced message. `copy` tells its copies apart."""

    time_us: int
    message: int
    copy: int
    event: str
    place: str
    detail: str


class QueueFacts(NamedTuple):
    """A queue as it stood at the end."""

    type: str
    top_level: int
    dead_letters: bool
    delivery_limit: int | None
    prefetch: int | None
    """The largest among its consumers: 0 is no limit, and None that it had none."""
    at_least_once: bool
    limits_bytes: bool
    overlooked: int
    """The ready messages, if it has consumers and none of them is active."""


class Cap(NamedTuple):
    """A policy that sets a TTL or a length limit on a queue in which messages waited for their time."""

    policy: str
    operator: bool
    queue: str
    ttl_ms: int | None
    limits_length: bool


@dataclass(frozen=True)
class VhostFacts:
    incidents: dict[str, list[Incident]] = field(default_factory=dict)
    queues: dict[str, QueueFacts] = field(default_factory=dict)
    """Of those that still exist and had a consumer or an incident, or hold messages with no TTL of theirs."""
    exchanges: set[str] = field(default_factory=set)
    delayed_exchanges: list[str] = field(default_factory=list)
    """Those that held a message."""
    full_consumers: list[FullConsumer] = field(default_factory=list)
    blocked_connections: list[str] = field(default_factory=list)
    caps: list[Cap] = field(default_factory=list)


class Load(NamedTuple):
    """What only a cost profile gives."""

    last_accepted_us: int
    idle_bytes: int
    watermark_bytes: int
    reached_watermark: bool
    blocked_us: int
    alarm_us: int


@dataclass(frozen=True)
class Record:
    version: str
    profile: Profile
    timeline: Timeline
    published: int
    vhosts: dict[str, VhostFacts]
    """Those that the run has used."""
    default_vhost: str
    topology_findings: list[Finding]
    peak_queues: int
    queues_created: int
    plugin_writes: int
    peak_in_plugin: int
    largest_bytes: int | None
    load: Load | None
    nodes: int
    redelivered: int
    processed_twice: int | None = None
    """Only scripted clients tell of this and the next."""
    publishes_waited: int | None = None
    changes: Sequence[str] = ()
    """Sentences on the settings that the run has and its scenario does not."""
    still_blocked: Mapping[str, int] = field(default_factory=dict)
    """Each sender that the memory alarm held at the end, and the first message that it may not have sent."""
    workforces: Mapping[str, Workforce] = field(default_factory=dict)
    """By scripted consumer."""
    cut_short: str | None = None
    """The code of the finding that says why the run was stopped."""
    bound_for: Mapping[tuple[str, str], Integers] = field(default_factory=dict)
    """Where the overdue rows are going, if an `expect:` line limits time."""

    @property
    def queues(self) -> list[QueueFacts]:
        return [queue for vhost in self.vhosts.values() for queue in vhost.queues.values()]


def take_record(
    cluster: Cluster, profile: Profile, end_us: int, traffic: Traffic | None, topology_findings: list[Finding]
) -> Record:
    """Call it after `read_rows`, which closes the history's last bin."""
    history, naming = cluster.history, Naming.of(cluster)
    homes = history.homes()
    timeline = Timeline(
        naming.labels(homes),
        np.frombuffer(memoryview(history.queue_rows), np.int64).reshape(-1, len(QUEUE_COLUMNS)),
        np.array(history.node_rows, np.int64).reshape(-1, len(NODE_COLUMNS)),
        end_us,
        homes,
    )
    vhosts = {name: VhostFacts() for name in naming.vhosts}
    for each in cluster.journal.incidents.values():
        incident = Incident(
            each.subject, each.detail, each.count, *(getattr(each, name) for name in Incident._fields[3:])
        )
        vhosts[each.vhost].incidents.setdefault(each.kind, []).append(incident)
    for consumer in cluster.full_consumers():
        vhosts[consumer.vhost].full_consumers.append(consumer)
    for connection in cluster.connections:
        if connection.blocked:
            vhosts.setdefault(connection.vhost, VhostFacts()).blocked_connections.append(connection.name)
    waits: dict[str, list[str]] = {}
    if any(vhost.policies or vhost.operator_policies for vhost in cluster.vhosts.values()):
        for home, name in compress(homes, timeline.highest("delayed")):
            waits.setdefault(home, []).append(name)
    for name, vhost in cluster.vhosts.items():
        if name in vhosts:
            _describe(vhost, vhosts[name], waits.get(name, []))
    streams = () if traffic is None else traffic.streams.values()
    return Record(
        version=cluster.rules.version,
        profile=profile,
        timeline=timeline,
        published=len(cluster.ledger.ids) if traffic is None else len(traffic),
        vhosts=vhosts,
        default_vhost=cluster.vhost().name,
        topology_findings=topology_findings,
        peak_queues=history.peak_queues,
        queues_created=history.queues_declared,
        plugin_writes=cluster.plugin_writes,
        peak_in_plugin=cluster.peak_in_plugin,
        largest_bytes=max((int(stream.size.max(initial=0)) for stream in streams), default=None),
        load=_load(cluster),
        nodes=len(cluster.nodes),
        redelivered=history.redelivered,
    )


def _load(cluster: Cluster) -> Load | None:
    costs, nodes = cluster.costs, cluster.nodes
    if costs is None:
        return None
    return Load(
        cluster.history.last_accepted_us,
        costs.idle_bytes,
        costs.watermark_bytes,
        any(node.highest_bytes >= costs.watermark_bytes for node in nodes),
        sum(node.blocked_us for node in nodes),
        sum(node.alarm_us for node in nodes),
    )


def _describe(vhost: VirtualHost, facts: VhostFacts, wait_queues: list[str]) -> None:
    subjects = {incident.subject for group in facts.incidents.values() for incident in group}
    for name, queue in vhost.queues.items():
        if queue.consumed or name in subjects or (queue.settings.ttl_us == NEVER and queue.ready):
            facts.queues[name] = _facts(queue)
    facts.exchanges.update(vhost.exchanges)
    facts.delayed_exchanges.extend(name for name, each in vhost.exchanges.items() if each.has_delayed)
    for policies in filter(None, (vhost.operator_policies, vhost.policies)):
        for name in wait_queues:
            policy = policies.best(name, vhost.queues[name].type if name in vhost.queues else CLASSIC)
            if policy is not None:
                ttl_ms, limited = (
                    policy.definition.get("message-ttl"),
                    any(key.startswith("max-length") for key in policy.definition),
                )
                if ttl_ms is not None or limited:
                    facts.caps.append(Cap(policy.name, policy.operator, name, ttl_ms, limited))


def _facts(queue: QueueView) -> QueueFacts:
    settings, consumers = queue.settings, queue.consumers
    limits = [consumer.prefetch for consumer in consumers]
    return QueueFacts(
        queue.type,
        queue.top_level,
        settings.dead_letter_exchange is not None,
        None if settings.delivery_limit == NEVER else settings.delivery_limit,
        0 if 0 in limits else max(limits, default=None),
        settings.at_least_once,
        settings.max_bytes != NEVER,
        queue.ready if consumers and not any(each.active for each in consumers) else 0,
    )
