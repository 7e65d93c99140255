"""Turns what a strategy has planned into the addresses that scripted clients publish to."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rabbitsim.core import Cluster, Table, address
from rabbitsim.findings import Finding
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.model import Producer
from rabbitsim.scenario.route_table import RouteTable
from rabbitsim.scenario.sampling import Column
from rabbitsim.simulation.declare import blaming, require
from rabbitsim.strategies import Send
from rabbitsim.strategies.planning import Plan
from rabbitsim.workload.address import Address, AddressBook, Redeclaration, on_demand


class Addresses:
    """`on_return` is told the virtual host and the name of a queue that had gone, when a sender declares it again."""

    def __init__(
        self,
        scenario: Scenario,
        cluster: Cluster,
        left_out: list[Finding],
        on_return: Callable[[str, str], None],
    ) -> None:
        self._scenario = scenario
        self._cluster = cluster
        self._left_out = left_out
        self._on_return = on_return
        self._declared_once: dict[tuple[str, str], Redeclaration] = {}
        self._own: dict[tuple[str, str], Redeclaration] = {}

    def follow_declaration(self, vhost: str, queue: str) -> None:
        """From now on, senders that declare this queue declare it as it is."""
        if redeclaration := self._own.get((vhost, queue)):
            redeclaration.queue = self._cluster.vhost(vhost).queues[queue].declared

    def of_plan(
        self, plan: Plan, producer: Producer | None, entry_of: Callable[[int], int] | None = None
    ) -> tuple[Column, AddressBook]:
        """Each entry's index into the addresses, and those. Retries have no `producer`.

        Routes share an address only if `entry_of` can lead from a message's number back to its own.
        """
        vhost, make = self._cluster.vhost(plan.job.vhost.name), self.maker(plan, producer)
        send, sends, stand_ins = plan.simulated(vhost) if entry_of else plan.exact
        own = (
            entry_of
            and stand_ins
            and partial(_own_address, entry_of, plan.route, plan.job.routes, *stand_ins)
        )

        def address_at(index: int, shared: bool = False) -> Address:
            made = make(sends[index], shared)
            if own:
                made.envelope.stand_for(own)
            return made

        # An envelope that is shared keeps its routes and successors, which is waste if only one message has it.
        # Where queues come and go, its routes do not last either.
        least_uses = 8 if sends and sends[-1].declare is not None else 2
        is_shared = (np.bincount(send, minlength=len(sends)) >= least_uses) | (len(send) == 1)
        shared: list[Address | None] = [None] * len(sends)
        with blaming(self._scenario, *(producer.keys if producer else ()), "headers"):
            for index in np.flatnonzero(is_shared).tolist():
                shared[index] = address_at(index, shared=True)
            for each in sends if plan.job.routes.headers else ():
                if "CC" in each.headers or "BCC" in each.headers:  # the broker may refuse them
                    make(each, False)
        return send, AddressBook(shared, address_at)

    def maker(self, plan: Plan, producer: Producer | None) -> Callable[[Send, bool], Address]:
        own = [] if producer is None else self._own_redeclarations(producer)
        mode, vhost = 2 if producer is None or producer.settings.persistent else 1, plan.job.vhost.name
        plain, no_headers = {"delivery_mode": mode}, Table()

        def make(send: Send, shared: bool) -> Address:
            exchange, key, headers, arguments, once = send
            envelope = address(exchange, (key,), plain, dict(headers) if headers else no_headers, b"", shared)
            if arguments is None:
                return Address(envelope, own)
            redeclaration = on_demand(exchange, key, arguments, once=once)
            if once:
                redeclaration = self._declared_once.setdefault((vhost, key), redeclaration)
            return Address(envelope, [*own, redeclaration])

        return make

    def _own_redeclarations(self, producer: Producer) -> list[Redeclaration]:
        """Of queues as they are at the start."""
        vhost = self._cluster.vhost(producer.vhost)
        names, queues = producer.settings.declare, vhost.queues
        for index, name in enumerate(names):
            require(self._scenario, (*producer.keys, "declare", index), "queue", name, queues, self._left_out)
        on_return = partial(self._on_return, vhost.name)
        return [
            self._own.setdefault(
                (vhost.name, name),
                Redeclaration(queues[name].declared, queues[name].bindings, False, on_return),
            )
            for name in names
        ]


def _own_address(
    entry_of: Callable[[int], int],
    route: Column,
    routes: RouteTable,
    kind: Column,
    stand_ins: RouteTable,
    number: int,
    sent_key: str,
) -> tuple[str, Table]:
    index = int(route[entry_of(number) if len(route) > 1 else 0])
    (key, headers), (stand_in, _) = routes[index], stand_ins[kind[index]]
    return sent_key if key == stand_in else sent_key.removesuffix(stand_in) + key, headers
