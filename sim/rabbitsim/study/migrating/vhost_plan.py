"""What a migration does to one virtual host: what it adds, what it changes later, and what it deletes."""

from dataclasses import dataclass, field, replace

from rabbitsim.core import DELAYED, TYPES, Rules
from rabbitsim.simulation.arrangement import VhostArrangement
from rabbitsim.strategies.planning import Plan
from rabbitsim.strategies.twins import Retirement, retirement
from rabbitsim.study.migrating.rewriting import Rewritten, rewrite
from rabbitsim.topology import Binding, Exchange, Item, Queue, Topology


@dataclass(frozen=True)
class VhostPlan:
    before: Topology
    additions: Topology
    rewritten: Rewritten
    """The topology just before the delayed exchanges are deleted."""
    retirements: list[Retirement]
    publishers: list[Plan] = field(default_factory=list)
    """Of those that had their messages delayed by the plugin."""
    retries: dict[str, Plan] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def during(self) -> Topology:
        """Once the additions are imported."""
        return _joined(self.before, self.additions)

    @property
    def bypassed(self) -> Topology:
        """As it ends up, but with the delayed exchanges, to which nothing leads. A scenario still names them."""
        topology, gone = self.rewritten.topology, self._deleted
        bypasses = [binding for way in self.retirements for binding in way.bindings]
        kept = (each for each in topology.items() if not (isinstance(each, Binding) and each.ends[1] in gone))
        return topology.with_items([*kept, *bypasses])

    @property
    def after(self) -> Topology:
        topology, gone = self.bypassed, self._deleted
        return topology.with_items(
            each
            for each in topology.items()
            if (each.ends[0] if isinstance(each, Binding) else (each.section, each.name)) not in gone
        )

    @property
    def replaced_queues(self) -> list[str]:
        queues = self.rewritten.topology.queues
        return [name for name, queue in self.before.queues.items() if queues.get(name, queue) != queue]

    @property
    def replacements(self) -> list[Queue]:
        """What the script declares. An auto-delete queue goes with its consumers, which declare it again."""
        return [
            queue
            for name in self.replaced_queues
            if not (queue := self.rewritten.topology.queues[name]).auto_delete
        ]

    def unreplaced(self, topology: Topology) -> Topology:
        """With those queues as they were."""
        return topology.with_items(
            [*topology.items(), *(self.before.queues[each.name] for each in self.replacements)]
        )

    @property
    def _deleted(self) -> set[tuple[str, str]]:
        return {("exchanges", way.exchange) for way in self.retirements}


def plan_vhost(
    before: Topology, arrangement: VhostArrangement | None, source: Rules, target: Rules
) -> VhostPlan:
    """`arrangement` is of the `playable` topology, with the clients that leave the plugin."""
    additions, twinned = Topology(), {}
    if arrangement is not None:
        additions, twinned = arrangement.setup.additions, arrangement.setup.twinned
    for name in twinned:
        if twin := additions.exchanges.get(twinned[name]):
            additions.add(replace(twin, type=before.exchanges[name].arguments["x-delayed-type"]))
    during = _joined(before, additions)
    retirements = [retirement(name, twinned, during) for name in twinned]
    pointed, notes = during.with_items(during.items()), []
    for name in twinned:
        way = retirement(name, twinned, pointed)  # one policy may name two of them
        for item in (*way.policies, *(_pointed_at(each, way.twin) for each in way.dependants)):
            pointed.add(item)
            notes.append((item, name))
    rewritten = rewrite(pointed, source, target)
    for item, name in notes:
        text = f"names {twinned[name]!r} in place of {name!r}."
        if isinstance(item, Queue):
            rewritten.queue_changes.setdefault(item.name, []).append(f"Its `x-dead-letter-exchange` {text}")
        elif isinstance(item, Exchange):
            rewritten.to_settle.append(
                f"In definitions.json, exchange {item.name!r} {text} An argument cannot change, so declare that "
                "exchange again before you delete the delayed one. Stop its publishers meanwhile."
            )
        else:
            rewritten.policy_changes.append(f"Policy {item.name!r} {text}")
    if arrangement is None:
        return VhostPlan(before, additions, rewritten, retirements)
    remarks = [*arrangement.setup.changes, *(remark for plan in arrangement.plans for remark in plan.remarks)]
    return VhostPlan(
        before,
        additions,
        rewritten,
        retirements,
        list(arrangement.publishers.values()),
        {name: plan for name, (_, plan) in arrangement.retries.items()},
        list(dict.fromkeys([*remarks, *arrangement.setup.limits])),
    )


def playable(topology: Topology) -> Topology:
    """With each delayed exchange open to a simulated publisher, and of a type that is simulated."""

    def opened(item: Item) -> Item:
        if not (isinstance(item, Exchange) and item.type == DELAYED):
            return item
        routes_as = str(item.arguments.get("x-delayed-type"))
        stand_in = (
            {"x-delayed-type": "fanout"} if routes_as.startswith("x-") and routes_as not in TYPES else {}
        )
        return replace(item, internal=False, arguments=item.arguments | stand_in)

    return topology.with_items(map(opened, topology.items()))


def _joined(topology: Topology, additions: Topology) -> Topology:
    return topology.with_items([*topology.items(), *additions.items()])


def _pointed_at(item: Queue | Exchange, twin: str) -> Queue | Exchange:
    key = "x-dead-letter-exchange" if isinstance(item, Queue) else "alternate-exchange"
    return replace(item, arguments=item.arguments | {key: twin})
