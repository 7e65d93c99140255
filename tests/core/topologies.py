"""Seeded random scenarios: one seed picks the topology, the traffic and the faults."""

import random

KEYS = ["a", "b", "a.b"]


def random_scenario(seed):
    rng = random.Random(seed)
    version = rng.choice(["3.13", "4.2", "4.3"])
    exchanges = {f"x{n}": _exchange(rng, version) for n in range(rng.randint(1, 3))}
    names = [f"q{n}" for n in range(rng.randint(1, 5))]
    queues = {name: _queue(rng, version, list(exchanges), names) for name in names}
    bindings = [
        {
            "exchange": rng.choice(list(exchanges)),
            "queue": rng.choice(names),
            "routing_key": rng.choice([*KEYS, "#"]),
        }
        for _ in range(rng.randint(2, 6))
    ]
    if rng.random() < 0.4:
        bindings.append({"exchange": "x0", "to_exchange": rng.choice(list(exchanges)), "routing_key": "a"})
    consumers = {f"c{n}": _consumer(rng, names) for n in range(rng.randint(0, 3))}
    return {
        "seed": seed,
        "broker": {"version": version, "profile": rng.choice(["ideal", "ideal", "reference"])},
        "until": rng.choice(["3s", "8s", "20s"]),
        "exchanges": exchanges,
        "queues": queues,
        "bindings": bindings,
        "publishers": {f"p{n}": _publisher(rng, list(exchanges)) for n in range(rng.randint(1, 2))},
        "consumers": consumers,
        "faults": [_fault(rng, names, list(consumers)) for _ in range(rng.randint(0, 3))],
    }


def _some(rng, chance, **values):
    return {key.replace("_", "-"): value for key, value in values.items() if rng.random() < chance}


def _exchange(rng, version):
    kind = rng.choice(["direct", "topic", "fanout", "headers"])
    if version != "4.3" and rng.random() < 0.6:
        return {"type": "x-delayed-message", "arguments": {"x-delayed-type": kind}}
    return {"type": kind}


def _queue(rng, version, exchanges, queues):
    arguments = _some(rng, 0.4, x_message_ttl=rng.choice([0, 300, 2000]), x_max_length=rng.randrange(20))
    arguments |= _some(
        rng, 0.2, x_overflow=rng.choice(["reject-publish", "reject-publish-dlx"]), x_expires=4000
    )
    if rng.random() < 0.3:
        arguments["x-dead-letter-exchange"] = rng.choice([*exchanges, "missing"])
        arguments["x-dead-letter-routing-key"] = "b"
    elif rng.random() < 0.6:
        arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": rng.choice(queues)}
    if rng.random() < 0.6:
        arguments |= _some(rng, 0.5, x_max_priority=rng.choice([0, 3, 255]))
        return {"arguments": arguments, "durable": version == "4.3" or rng.random() < 0.8}
    arguments |= _some(rng, 0.4, x_delivery_limit=rng.randrange(3), x_dead_letter_strategy="at-least-once")
    arguments |= _some(rng, 0.6, x_delayed_retry_type="all", x_delayed_retry_min=200)
    return {"arguments": arguments | {"x-queue-type": "quorum"}}


def _publisher(rng, exchanges):
    return {
        "exchange": rng.choice(exchanges),
        "routing_key": {"choice": dict.fromkeys(KEYS, 1)},
        "count": rng.randint(20, 80),
        "arrivals": rng.choice(["burst", {"poisson": "20/s"}, {"every": "50ms"}]),
        "persistent": rng.random() < 0.7,
        "delay": {"uniform": ["0s", "3s"]},
        **_some(rng, 0.5, priority={"choice": {0: 2, 3: 1, 9: 1}}, expiration={"uniform": ["0s", "2s"]}),
    }


def _consumer(rng, queues):
    return {
        "queue": rng.choice(queues),
        "count": rng.randint(1, 3),
        "prefetch": rng.choice([0, 1, 5]),
        "service": {"exponential": "80ms"},
        "start": rng.choice(["0s", "2s"]),
        "fail": rng.choice([0, 0.3]),
        "on_failure": rng.choice(["requeue", "reject-requeue", "reject"]),
    }


def _fault(rng, queues, consumers):
    choices = [{"restart": "500ms"}, {"purge": rng.choice(queues)}, {"delete": rng.choice(queues)}]
    choices.append({"set_policy": {"name": "cap", "pattern": "^q", "definition": {"max-length": 3}}})
    if consumers:
        choices += [{kind: {"consumer": rng.choice(consumers), "for": "1s"}} for kind in ("crash", "outage")]
    return {"at": f"{rng.randrange(3000)}ms", **rng.choice(choices)}
