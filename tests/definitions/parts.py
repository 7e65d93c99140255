"""Entries of a definitions file, written briefly."""


def _arguments(named):
    return {"x-" + key.replace("_", "-"): value for key, value in named.items()}


def queue(name, durable=True, dlx=None, key=None, ttl=None, **arguments):
    arguments |= {"dead_letter_exchange": dlx, "dead_letter_routing_key": key, "message_ttl": ttl}
    given = {key: value for key, value in arguments.items() if value is not None}
    return {
        "name": name,
        "vhost": "/",
        "durable": durable,
        "auto_delete": False,
        "arguments": _arguments(given),
    }


def exchange(name, type="direct", **arguments):
    return {"name": name, "vhost": "/", "type": type, "durable": True, "arguments": _arguments(arguments)}


def binding(source, destination, key="", kind="queue", **arguments):
    return {
        "vhost": "/",
        "source": source,
        "destination": destination,
        "destination_type": kind,
        "routing_key": key,
        "arguments": arguments,
    }


def policy(name, pattern, priority=0, apply_to="all", **definition):
    definition = {key.replace("_", "-"): value for key, value in definition.items()}
    return {
        "vhost": "/",
        "name": name,
        "pattern": pattern,
        "priority": priority,
        "apply-to": apply_to,
        "definition": definition,
    }


def export(*entries, **others):
    sections = {"queues": [], "exchanges": [], "bindings": [], "policies": []}
    for entry in entries:
        marks = {"pattern": "policies", "source": "bindings", "auto_delete": "queues", "name": "exchanges"}
        sections[next(section for key, section in marks.items() if key in entry)].append(entry)
    return {"rabbit_version": "4.2.5", "vhosts": [{"name": "/"}], **sections, **others}
