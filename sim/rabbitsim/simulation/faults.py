"""Makes a scenario's faults happen at their times."""

from collections import Counter
from functools import partial

from rabbitsim.core import Cluster, Connection, Message, Policy
from rabbitsim.findings import Finding
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.faults import Disconnection, Fault, NamedPolicy
from rabbitsim.simulation.clients import Clients
from rabbitsim.simulation.declare import blaming, require
from rabbitsim.workload.timed_call import call_after


class FaultInjector:
    def __init__(
        self, scenario: Scenario, cluster: Cluster, clients: Clients, left_out: list[Finding]
    ) -> None:
        self.scenario = scenario
        self.cluster = cluster
        self._clients = clients
        self._left_out = left_out
        self._nodes = list(range(1, scenario.broker.nodes + 1))
        self._outages: Counter[int] = Counter()  # by node; they may overlap
        self._returns: dict[int, list[int]] = {}  # by time: nodes whose outages end together
        self._alarms = 0
        self._postponed: list[Fault] = []  # an operator's, until the broker can take them

    def schedule(self) -> None:
        self.cluster.on_change(self._on_change)
        if any(fault.crash_node for fault in self.scenario.faults):
            self.cluster.expect_crashes()
        for index, fault in enumerate(self.scenario.faults):
            self._check(index, fault)
            call_after(self.cluster.clock, fault.at_us, partial(self._inject, fault))

    def _check(self, index: int, fault: Fault) -> None:
        scenario, vhost = self.scenario, self.cluster.vhost(fault.vhost)
        for key, queue in (("purge", fault.purge), ("delete", fault.delete)):
            if queue is not None:
                require(scenario, ("faults", index, key), "queue", queue, vhost.queues, self._left_out)
        if new := fault.set_policy:
            with blaming(scenario, "faults", index, "set_policy", definition=new.definition):
                self._policy(new)
        if fault.clear_policy is not None:
            known = [
                *vhost.policies,
                *(
                    f.set_policy.name
                    for f in scenario.faults
                    if f.set_policy and self.cluster.vhost(f.vhost) is vhost
                ),
            ]
            require(
                scenario,
                ("faults", index, "clear_policy"),
                "policy",
                fault.clear_policy,
                known,
                self._left_out,
            )

    def _inject(self, fault: Fault) -> None:
        if fault.restart_us is not None:
            self._take_down(self._nodes, fault.restart_us)
        elif absence := fault.stop_node or fault.crash_node:
            nodes = self._nodes if absence.node is None else [absence.node]
            self._take_down(nodes, absence.for_us, crash=fault.crash_node is not None)
        elif fault.rolling_restart_us is not None:
            self._roll(self._nodes, fault.rolling_restart_us)
        elif fault.drop_connections:
            self._drop(fault.drop_connections)
        elif fault.memory_alarm_us is not None:
            self._count_alarm(1)
            call_after(self.cluster.clock, fault.memory_alarm_us, partial(self._count_alarm, -1))
        elif downtime := fault.outage or fault.crash:
            pool = self._clients.consumers[downtime.consumer]
            pool.stop(crash=fault.crash is not None)
            if downtime.for_us is not None:
                call_after(self.cluster.clock, downtime.for_us, pool.start)
        else:
            self._operate(fault)

    def _operate(self, fault: Fault) -> None:
        vhost = self.cluster.vhost(fault.vhost)
        queue = vhost.queues.get(fault.purge or fault.delete or "")
        if not self._takes_orders() or (queue is not None and not queue.running):
            self._postponed.append(fault)
        elif new := fault.set_policy:
            vhost.set_policies([self._policy(new)])
        elif fault.clear_policy is not None:
            vhost.clear_policy(fault.clear_policy)
        elif queue is not None and fault.purge is not None:
            vhost.purge(queue.name)
        elif queue is not None:
            vhost.delete_queue(queue.name)

    def _takes_orders(self) -> bool:
        running = sum(map(self.cluster.is_running, self._nodes))
        return running > (len(self._nodes) // 2 if self.cluster.rules.metadata_needs_majority else 0)

    def _policy(self, new: NamedPolicy) -> Policy:
        return Policy(new.name, new.pattern, new.definition, new.priority, new.apply_to, self.cluster.rules)

    def _on_change(self) -> None:
        postponed, self._postponed = self._postponed, []
        for fault in postponed:
            self._operate(fault)
        self._clients.reconnect()

    def _take_down(self, nodes: list[int], for_us: int | None, *, crash: bool = False) -> None:
        cluster, which = self.cluster, nodes[0] if len(nodes) == 1 else None
        self._outages.update(nodes)
        held = self._unacknowledged()
        (cluster.crash if crash else cluster.stop)(which)
        whole = which is None or len(self._nodes) == 1
        outage = f"{'the broker' if whole else f'node {which}'} {'crashed' if crash else 'was stopped'}"
        kept = self._unacknowledged()
        for (connection, row), message in held.items():
            if (connection, row) not in kept:
                self._clients.totals.taken_back_by[row] = outage
                cluster.journal.hop(message, "taken-back", connection.name, outage)
        if for_us is None:
            cluster.abandon(which)
        else:
            self._returns.setdefault(cluster.clock.now_us + for_us, []).extend(nodes)
            call_after(cluster.clock, for_us, self._bring_back)

    def _unacknowledged(self) -> dict[tuple[Connection, int], Message]:
        """By connection and row."""
        return {
            (connection, int(message.row)): message
            for connection in self.cluster.connections
            for message in connection.unacked_messages()
        }

    def _bring_back(self) -> None:
        if nodes := self._returns.pop(self.cluster.clock.now_us, None):
            self._outages.subtract(nodes)
            self.cluster.start_together([node for node in self._nodes if self._outages[node] == 0])

    def _roll(self, nodes: list[int], each_us: int) -> None:
        """The next node goes a moment after the last has come back, when its clients and queues have noticed."""
        self._take_down(nodes[:1], each_us)
        if len(nodes) > 1:
            then = partial(call_after, self.cluster.clock, 0, partial(self._roll, nodes[1:], each_us))
            call_after(self.cluster.clock, each_us, then)

    def _drop(self, whose: Disconnection) -> None:
        def is_meant(connection: Connection) -> bool:
            return connection.name == (whose.publisher if connection in sending else whose.consumer)

        # A publisher and a consumer may have the same name.
        sending = {each.channel.connection for each in self._clients.publishers if each.channel is not None}
        everybody = whose.publisher is None and whose.consumer is None
        self.cluster.drop_connections(
            [each for each in self.cluster.connections if everybody or is_meant(each)]
        )
        self._clients.reconnect()

    def _count_alarm(self, change: int) -> None:
        self._alarms += change
        self.cluster.force_memory_alarm(self._alarms > 0)
