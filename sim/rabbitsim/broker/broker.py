"""The public `Broker`."""

from __future__ import annotations

import errno
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import count
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn

import simpy

from rabbitsim.broker.nodes import node_count, node_number
from rabbitsim.core import AmqpError, Clock, Cluster, Policy, rules_for
from rabbitsim.errors import InputError, shown
from rabbitsim.units import Duration, duration_us
from rabbitsim.virtual_time.driver import Driver
from rabbitsim.virtual_time.stalls import Stalled, Stalls
from rabbitsim.virtual_time.tasks import cannot_block

if TYPE_CHECKING:
    import pika

    from rabbitsim.amqp.session import Session
    from rabbitsim.broker.channel import Channel
    from rabbitsim.findings import Finding
    from rabbitsim.profiles import Profile
    from rabbitsim.topology import DefinitionsSource

__tracebackhide__ = True  # pytest then shows the caller's line


class Broker:
    """A RabbitMQ broker, on the clock of `env`, whose unit is the second.

    `version` is the RabbitMQ release to behave as. `profile` is the name or path of a cost profile; under
    "ideal" the broker takes no time. Times in results count from the moment the broker is made.
    `nodes` is the size of its cluster, from 1 to 7.
    `metadata_store="mnesia"` is for a 4.2 node that was upgraded and has not moved to Khepri.
    """

    def __init__(
        self,
        env: simpy.Environment | None = None,
        version: str = "4.2",
        profile: str | os.PathLike[str] | Profile = "ideal",
        *,
        nodes: int = 1,
        metadata_store: str | None = None,
    ) -> None:
        if env is not None and not isinstance(env, simpy.Environment):
            raise InputError(f"the first argument of Broker is a simpy.Environment, not {shown(env)}")
        rules = rules_for(version, metadata_store)
        self.version = rules.version
        self.profile = profile
        costs = None
        if profile != "ideal":
            from rabbitsim.profiles import load_profile

            costs = load_profile(profile).costs
        self.env = simpy.Environment() if env is None else env
        self.cluster = Cluster(rules, costs, nodes=node_count(nodes))
        self.vhost = "/"  # for the methods that are not given one
        self.left_out: list[Finding] = []  # of the definitions loaded
        self._driver = Driver(self.env, self.cluster)
        self._stalls = Stalls(self._driver, self.cluster)
        self._clients = count(1)
        self._alarm_blocks = 0

    @property
    def now(self) -> float:
        """Seconds since the broker was made."""
        return self._driver.sync() / 1e6

    def advance(self, duration: Duration) -> None:
        """Run the environment for some seconds, a timedelta or text such as "30min".

        What becomes due at the last instant is included.
        """
        self.advance_to_us(self._driver.sync() + duration_us(duration))

    def advance_to_us(self, until_us: int) -> None:
        """`advance` to an exact microsecond, counted from when the broker was made."""
        if not self._driver.can_block():
            raise cannot_block("Broker.advance()")
        self._stalls.forget_waits()
        self._driver.run(until_us)

    def channel(self, name: str | None = None, *, node: int = 1, vhost: str | None = None) -> Channel:
        """A channel for SimPy processes, on a connection of its own. Results know it as `name`."""
        from rabbitsim.broker.channel import Channel

        name = f"channel-{next(self._clients)}" if name is None else str(name)
        self.cluster.expect_crashes()
        connect = partial(
            self.cluster.connect,
            name,
            vhost=self._vhost_name(vhost),
            node=node_number(node, self.cluster) or 1,
        )
        return Channel(self._driver, self._stalls, connect)

    def connect(
        self,
        parameters: pika.connection.Parameters | None = None,
        *,
        node: int | None = None,
        vhost: str | None = None,
    ) -> pika.BlockingConnection:
        """A real `pika.BlockingConnection`, to `node` or the first that is up. Its waits pass virtual time."""
        from rabbitsim.broker.pika_io import in_vhost

        if vhost is not None:
            self._vhost_name(vhost)
        return self._open(in_vhost(parameters, vhost, self.vhost), node_number(node, self.cluster))

    def set_policy(
        self,
        name: str,
        pattern: str,
        definition: Mapping[str, Any],
        priority: int = 0,
        apply_to: str = "all",
        *,
        vhost: str | None = None,
    ) -> None:
        """Add or replace a policy, as `rabbitmqctl set_policy` does."""
        from pika.exceptions import AMQPError

        from rabbitsim.broker.values import table

        subject = f"policy {shown(name)}"
        for what, value, kind, wanted in (
            ("name", name, str, "text"),
            ("pattern", pattern, str, "text"),
            ("definition", definition, Mapping, "a dict"),
            ("priority", priority, Integral, "a whole number"),
            ("apply_to", apply_to, str, "text"),
        ):
            if not isinstance(value, kind):
                raise InputError(f"{subject}: the {what} is {shown(value)}, and must be {wanted}")
        try:
            keys = table(definition)
        except (TypeError, AMQPError):
            raise InputError(
                f"{subject}: the definition {shown(definition)} is not what JSON holds"
            ) from None
        with self._operating(subject) as cluster:
            policy = Policy(name, pattern, keys, int(priority), apply_to, cluster.rules)
            cluster.vhost(self._vhost_name(vhost)).set_policies([policy])

    def clear_policy(self, name: str, *, vhost: str | None = None) -> None:
        """Remove a policy."""
        with self._operating(f"policy {shown(name)}") as cluster:
            cluster.vhost(self._vhost_name(vhost)).clear_policy(name)

    def load_definitions(self, source: DefinitionsSource, vhost: str | None = None) -> list[Finding]:
        """Declare what an exported definitions file, or its content as a dict, holds.

        Every virtual host in it is loaded, unless `vhost` picks one, or names the one of a file that does not.
        What this version refuses or rabbitsim does not model is left out, warned of, and returned.
        """
        from rabbitsim.findings.importing import import_findings
        from rabbitsim.topology import load, read_definitions

        definitions = read_definitions(source, self.vhost if vhost is None else vhost)
        names = list(definitions.vhosts) if vhost is None else [definitions.pick(vhost)]
        remarks = definitions.remarks_on(*names)
        with self._operating("definitions") as cluster:
            for name in names:
                remarks += load(definitions.vhosts[name], cluster.vhost(name))
        findings = import_findings(remarks)
        self.left_out += findings
        for finding in findings:
            if finding.severity != "info":
                warnings.warn(f"{finding.evidence} {finding.remedy}", stacklevel=2)
        return findings

    def stop(self, node: int | None = None) -> None:
        """Shut down one node, or all, cleanly. Its connections are closed, and new ones refused until `start`."""
        with self._operating("stop") as cluster:
            cluster.stop(node_number(node, cluster))

    def crash(self, node: int | None = None, *, for_good: bool = False) -> None:
        """Kill one node, or all. Its connections are reset, and what it had not written to disk is undone.

        A node that is lost `for_good` never starts again, and what only it had counts as lost.
        """
        with self._operating("crash") as cluster:
            number = node_number(node, cluster)
            cluster.crash(number)
            if for_good:
                cluster.abandon(number)

    def start(self, node: int | None = None) -> None:
        """Start one node, or all that are down, with what is durable."""
        with self._operating("start") as cluster:
            number = node_number(node, cluster)
            cluster.start(number)
            if number is not None and not cluster.is_running(number):
                raise InputError(f"node {number} was lost for ever, and cannot start")

    def restart(self, node: int | None = None) -> None:
        """Stop one node, or all, cleanly and start again at once."""
        self.stop(node)
        self.start(node)

    def partition(self, *_: object, **__: object) -> NoReturn:
        """Refused: network partitions are not modelled."""
        raise InputError(
            "network partitions are not modelled. To lose a node, use stop(node=) or crash(node=)"
        )

    def drop_connections(self) -> None:
        """Reset every connection, as a network fault does.

        What was unacknowledged is requeued at once, and each client's next read or write fails.
        """
        with self._operating("drop_connections") as cluster:
            cluster.drop_connections()

    @contextmanager
    def memory_alarm(self) -> Iterator[None]:
        """Inside this block a connection that publishes is blocked: the broker reads no more of it, not even acks."""
        self._force_alarm(+1)
        try:
            yield
        finally:
            self._force_alarm(-1)

    def reset(self) -> None:
        """As new, for a broker that tests share: empty, running, and with `now` at zero. Connections are dropped."""
        with self._operating("reset") as cluster:
            cluster.reset()
            self._driver.restart()
        self.left_out = []
        self._clients = count(1)

    def _force_alarm(self, change: int) -> None:
        self._alarm_blocks += change
        with self._operating("memory_alarm") as cluster:
            cluster.force_memory_alarm(self._alarm_blocks > 0)
            self._driver.sync()

    @contextmanager
    def _operating(self, subject: str) -> Iterator[Cluster]:
        self._driver.sync()
        try:
            yield self.cluster
        except AmqpError as error:
            raise InputError(f"{subject}: {error.reason}") from None
        finally:
            self._driver.arm()

    def _open(self, parameters: pika.connection.Parameters, node: int | None) -> pika.BlockingConnection:
        from rabbitsim.broker.pika_io import open_connection
        from rabbitsim.virtual_time.pipes import SessionPipe

        def dial() -> SessionPipe:
            return SessionPipe(self._new_session(node), self._driver, self._stalls, _raise)

        return open_connection(parameters, dial, self._driver, self._stalls)

    def _new_session(self, node: int | None, heartbeat_clock: Clock | None = None) -> Session:
        from rabbitsim.amqp.session import Session

        self._driver.sync()
        running = [each.number for each in self.cluster.nodes if each.running and node in (None, each.number)]
        if not running:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "the simulated broker is stopped")
        name = f"connection-{next(self._clients)}"
        return Session(self.cluster, name, heartbeat_clock=heartbeat_clock, node_number=running[0])

    def _vhost_name(self, name: object) -> str:
        if name is None:
            return self.vhost
        if not isinstance(name, str):
            raise InputError(f"a virtual host is named by text, such as '/' or 'shop', not by {shown(name)}")
        return name


def _raise(error: Stalled) -> None:
    raise error
