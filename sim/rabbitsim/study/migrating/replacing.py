"""The plan's step that declares queues again: what replace_queues.py does, on the simulated broker."""

from collections.abc import Iterator, Mapping
from functools import partial

from rabbitsim.core import QUORUM, Binding, Cluster, Policy, QueueView, VirtualHost
from rabbitsim.errors import InputError
from rabbitsim.simulation.clients import Clients
from rabbitsim.topology import Queue, Simulated
from rabbitsim.wording import counted, listed
from rabbitsim.workload.timed_call import call_after

# As in the script.
PIVOT, HELD, PATIENCE_S = "replacing.", "replacing.held.", 3600
QUIET_S = 12

Seconds = Iterator[None]
"""Work that yields for each second that it waits."""


def schedule(wanted: Mapping[str, list[Queue]], at_us: int, cluster: Cluster, clients: Clients) -> None:
    """`wanted` has the new declarations, by virtual host. All of those are done at the same time."""

    def go_on(work: Seconds) -> None:
        if all(node.running for node in cluster.nodes):
            if next(work, "done") == "done":
                return
        elif cluster.clock.now_us > at_us + PATIENCE_S * 10**6:
            raise InputError("the script needs every node, and one stays down")
        call_after(cluster.clock, 10**6, partial(go_on, work))

    for name, queues in wanted.items():
        if name in cluster.vhosts:
            call_after(cluster.clock, at_us, partial(go_on, _replace(cluster.vhost(name), queues, clients)))


def _replace(vhost: VirtualHost, wanted: list[Queue], clients: Clients) -> Seconds:
    changed = {queue.name: queue for queue in wanted if queue.name in vhost.queues}
    held = [name for name, each in vhost.queues.items() if name in changed or _sends_by_name(each, changed)]
    pools = clients.consumers_of(vhost.name, changed)
    for pool in pools:
        pool.stop(crash=False)
    clear = partial(Policy, "replacing", r"^replacing\.", {"queue-version": 2}, 10**6, "queues", vhost.rules)
    vhost.set_policies([clear(), clear(operator=True)])
    bindings = {name: _hold(vhost, vhost.queues[name]) for name in held}
    yield from _move(vhost, {name: HELD + name for name in held})
    for name, queue in changed.items():
        vhost.delete_queue(name)
        Simulated(vhost).declare_queue(queue)
        clients.follow_declaration(vhost.name, name)
    for pool in pools:
        pool.start()
    yield
    for name in held:
        _require_room(vhost.queues[name], vhost.queues[HELD + name])
        for binding in (Binding(PIVOT + name, name, True, "", {}), *bindings[name]):
            vhost.bind(binding)
    yield from _move(vhost, {HELD + name: PIVOT + name for name in held})
    for name in held:
        vhost.delete_exchange(PIVOT + name)
        vhost.delete_exchange(HELD + name)
        vhost.delete_queue(HELD + name)
    for operator in (False, True):
        vhost.clear_policy("replacing", operator=operator)


def _sends_by_name(queue: QueueView, changed: Mapping[str, Queue]) -> bool:
    settings, key = queue.settings, queue.settings.dead_letter_key
    return (
        settings.dead_letter_exchange == "" and not settings.at_least_once and (key is None or key in changed)
    )


def _hold(vhost: VirtualHost, queue: QueueView) -> list[Binding]:
    """Send its new messages to another queue. Gives the bindings that it had."""
    held, pivot, settings, bindings = HELD + queue.name, PIVOT + queue.name, queue.settings, queue.bindings
    arguments = {
        "x-queue-type": QUORUM,
        "x-dead-letter-exchange": settings.dead_letter_exchange,
        "x-dead-letter-routing-key": settings.dead_letter_key,
    }
    vhost.declare_queue(held, arguments={key: value for key, value in arguments.items() if value is not None})
    vhost.declare_exchange(held, "fanout")
    vhost.bind(Binding(held, held, True, "", {}))
    vhost.declare_exchange(pivot, "fanout", arguments={"alternate-exchange": held})
    for each in bindings:
        vhost.bind(Binding(each.source, pivot, False, each.key, each.arguments))
        vhost.unbind(each)
    return bindings


def _move(vhost: VirtualHost, routes: Mapping[str, str]) -> Seconds:
    for waited_s in range(PATIENCE_S):
        for name, exchange in routes.items():
            vhost.move_messages(name, exchange)
        busy = [name for name in routes if (each := vhost.queues[name]).ready or each.unacked or each.held()]
        if waited_s >= QUIET_S and not busy:
            return
        yield
    raise InputError(f"the script stops, since {listed(busy)} would not become empty")


def _require_room(queue: QueueView, held: QueueView) -> None:
    settings = queue.settings
    if not settings.drops_head and (
        held.ready > settings.max_length or held.ready_bytes > settings.max_bytes
    ):
        raise InputError(
            f"the script stops, since queue {queue.name!r} has no room for the {counted(held.ready)} that came "
            "while its consumers were stopped. Stop its publishers too, or raise its limit for this step"
        )
