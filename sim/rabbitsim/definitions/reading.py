"""Read a definitions file into virtual hosts.

Only the topology is kept. Users, permissions and parameters are dropped here, so nothing later can show them.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from rabbitsim.definitions import entries
from rabbitsim.definitions.entries import SINGULAR, Entry, Malformed
from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.files.text import read_text
from rabbitsim.findings import Finding, Severity

DefinitionsSource = str | os.PathLike[str] | Mapping[str, Any]

LIMIT_MB = 100
MOST_ENTRIES = 500_000
MOST_VHOSTS = 20_000
COUNTED = ("vhosts", *SINGULAR)
_SECTIONS = (*COUNTED, "users", "permissions", "topic_permissions", "parameters", "global_parameters")
_QUEUE_TYPES = {"classic", "quorum", "stream"}


@dataclass
class VirtualHost:
    name: str
    default_queue_type: str = "classic"
    sections: dict[str, list[Entry]] = field(default_factory=lambda: {section: [] for section in SINGULAR})
    operator_policies: list[Entry] = field(default_factory=list)
    malformed: set[tuple[str, str]] = field(default_factory=set)  # sections and names
    findings: list[Finding] = field(default_factory=list)

    def size(self) -> int:
        return sum(map(len, self.sections.values())) + len(self.malformed)

    def note(self, code: str, severity: Severity, name: str, evidence: str, remedy: str) -> None:
        self.findings.append(
            Finding(
                code=code, severity=severity, object=name, evidence=evidence, remedy=remedy, vhost=self.name
            )
        )


@dataclass
class Definitions:
    source: str
    exported_by: str | None  # a RabbitMQ version
    counts: dict[str, int]
    vhosts: dict[str, VirtualHost]
    findings: list[Finding]  # about the file as a whole

    def in_use(self) -> list[str]:
        """The virtual hosts that hold something."""
        return [name for name, vhost in self.vhosts.items() if vhost.size()]

    def pick(self, name: str | None) -> VirtualHost:
        """The named virtual host. Without a name, the only one in use, or else "/"."""
        if name is None:
            names = self.in_use() or list(self.vhosts)[:1]
            if len(names) > 1 and "/" not in names:
                raise InputError(
                    f"{self.source}: it has several virtual hosts; pick one with `vhost`. {suggestion('', names)}"
                )
            name = "/" if "/" in names else names[0]
        if name not in self.vhosts:
            raise InputError(
                f"{self.source}: it has no `vhost` {shown(name)}. {suggestion(name, self.vhosts)}"
            )
        return self.vhosts[name]


def read_definitions(source: DefinitionsSource) -> Definitions:
    """A whole broker's export or one virtual host's, from a file or as parsed JSON."""
    repeated: dict[str, None] = {}
    if isinstance(source, Mapping):
        name, data = "definitions", source
    elif isinstance(source, str | os.PathLike) and not str(source).lstrip().startswith("{"):
        name, data = str(source), _parse(Path(source), repeated)
    else:
        raise InputError("definitions are given as the path of a JSON file or as a dict")
    if not isinstance(data, Mapping) or not any(key in data for key in (*_SECTIONS, "rabbit_version")):
        raise InputError(
            f"{name}: not a definitions file, which is a JSON object with `queues`, `exchanges` and `bindings` "
            "in lower case; export one with `rabbitmqctl export_definitions`"
        )
    lists = {section: _entries(name, data, section) for section in (*COUNTED, "parameters")}
    counts = {section: len(lists[section]) for section in COUNTED}
    _check_size(name, sum(counts.values()))
    version = data.get("rabbitmq_version") or data.get("rabbit_version")
    return Definitions(
        name,
        version if isinstance(version, str) else None,
        counts,
        _virtual_hosts(name, data, lists),
        list(_ignored_keys(data, repeated)),
    )


def _check_size(source: str, count: int) -> None:
    if count > MOST_ENTRIES:
        raise InputError(f"{source}: more than {MOST_ENTRIES:,} entries; export one virtual host at a time")


def _parse(path: Path, repeated: dict[str, None]) -> Any:
    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        made = dict(pairs)
        if len(made) < len(pairs):
            made = {}
            for key, value in pairs:
                if key in made:
                    repeated[key] = None
                made.setdefault(key, value)  # as in the broker's parser
        return made

    def refuse(word: str) -> NoReturn:
        raise ValueError(word)

    text = read_text(path, LIMIT_MB)
    # Bounds the parser's memory: an entry has a few objects and lists.
    _check_size(str(path), max((text.count("{") + text.count("[")) // 10, text.count(",") // 20))
    # The messages never quote the text, which may be a password.
    try:
        return json.loads(text, object_pairs_hook=table, parse_constant=refuse)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg.removesuffix(' at')}. "
            "A broker takes no comments, trailing commas or single quotes, and nothing around the one object"
        ) from None
    except RecursionError:
        raise InputError(f"{path}: its brackets are nested too deep for a definitions file") from None
    except ValueError:
        odd = re.search(r"[:,\[]\s*-?(NaN|Infinity|[0-9]{1000})", text)
        line = text.count("\n", 0, odd.end() if odd else 0) + 1
        raise InputError(
            f"{path}, line {line}: not valid JSON: a number is NaN, infinite or far too long"
        ) from None


def _entries(source: str, data: Mapping[str, Any], section: str) -> list[Mapping[str, Any]]:
    listed = data.get(section)
    if listed is None or listed == {}:
        return []
    if not isinstance(listed, list | tuple):
        raise InputError(f"{source}: `{section}` must be a list of objects, in square brackets")
    for number, entry in enumerate(listed, 1):
        if not isinstance(entry, dict | Mapping):
            raise InputError(f"{source}: entry {number} of `{section}` must be an object, in curly brackets")
        if not isinstance(entry.get("name" if section == "vhosts" else "vhost", ""), str | None):
            raise InputError(f"{source}: entry {number} of `{section}`: a virtual host's name must be text")
    return list(listed)


def _virtual_hosts(
    source: str, data: Mapping[str, Any], lists: dict[str, list[Mapping[str, Any]]]
) -> dict[str, VirtualHost]:
    vhosts = {
        entry["name"]: _declared(entry["name"], entry) for entry in lists["vhosts"] if entry.get("name")
    }
    used = dict.fromkeys(entry.get("vhost") for section in SINGULAR for entry in lists[section])
    named = [name for name in used if name is not None]
    if len({*vhosts, *named}) > MOST_VHOSTS:
        raise InputError(f"{source}: more than {MOST_VHOSTS:,} virtual hosts; export one at a time")
    for name in named:
        if name not in vhosts:
            vhosts[name] = VirtualHost(name)
            if lists["vhosts"] and name != "/":
                evidence = (
                    f"Virtual host {shown(name)} is not in `vhosts`, so an import fails unless it exists."
                )
                vhosts[name].note("definitions-slip", "warning", name, evidence, "Add it to `vhosts`.")
    # One virtual host's export names it once, at the top, or not at all.
    original, known = data.get("original_vhost_name"), named or list(vhosts)
    home = original if isinstance(original, str) else known[0] if len(known) == 1 else "/"
    if home not in vhosts and (None in used or not vhosts):
        vhosts[home] = _declared(home, data)
    if named and None in used:
        evidence = (
            f"Some entries have no `vhost`, so a whole-broker import fails. They go to {shown(home)} here."
        )
        vhosts[home].note("definitions-slip", "warning", home, evidence, "Give every entry its `vhost`.")
    for section in SINGULAR:
        for number, entry in enumerate(lists[section], 1):
            _add(vhosts[home if entry.get("vhost") is None else entry["vhost"]], section, number, entry)
    for entry in lists["parameters"]:
        vhost, value = vhosts.get(entry.get("vhost") or home), entry.get("value")
        if vhost and entry.get("component") == "operator_policy" and isinstance(value, Mapping):
            vhost.operator_policies.append(dict(value))
    return vhosts


def _declared(name: str, entry: Mapping[str, Any]) -> VirtualHost:
    metadata = entry.get("metadata")
    wanted = _queue_type(entry.get("default_queue_type"))
    given = _queue_type(metadata.get("default_queue_type")) if isinstance(metadata, Mapping) else None
    vhost = VirtualHost(name, given or "classic")
    if wanted not in (None, vhost.default_queue_type):
        vhost.note(
            "setting-ignored",
            "warning",
            name,
            f"The default queue type of virtual host {shown(name)} is {vhost.default_queue_type}, not {wanted}: "
            "an import reads `default_queue_type` only inside `metadata`.",
            "Move it into `metadata`.",
        )
    return vhost


def _queue_type(spelled: object) -> str | None:
    """Exports also hold module names, such as rabbit_quorum_queue, and the word "undefined"."""
    short = str(spelled).removeprefix("rabbit_").removesuffix("_queue")
    return short if short in _QUEUE_TYPES else None


def _add(vhost: VirtualHost, section: str, number: int, entry: Mapping[str, Any]) -> None:
    try:
        vhost.sections[section].append(entries.complete(section, entry))
    except Malformed as fault:
        name = entries.name_of(section, entry)
        vhost.malformed.add((section, name))
        evidence = (
            f"{entries.described(section, entry)} (entry {number} of `{section}`) is left out: {fault}."
        )
        vhost.note("refused-by-broker", "error", name, evidence, "Correct the entry.")
    for slip in entries.slips(section, entry):
        name, evidence = entries.name_of(section, entry), f"{entries.described(section, entry)}: {slip}."
        vhost.note("definitions-slip", "warning", name, evidence, "Correct the entry.")


def _ignored_keys(data: Mapping[str, Any], repeated: Mapping[str, None]) -> Iterator[Finding]:
    def slip(key: str, evidence: str, remedy: str) -> Finding:
        return Finding(
            code="definitions-slip", severity="warning", object=key, evidence=evidence, remedy=remedy
        )

    for key in data:
        if key not in _SECTIONS and (meant := entries.misspelling_of(key, COUNTED)):
            yield slip(key, f"A broker ignores all that is under {shown(key)}.", f"Spell it `{meant}`.")
    for key in repeated:
        # Any other key may belong to a user or a parameter.
        if entries.is_topology_key(key):
            evidence = f"The key {shown(key)} occurs twice in one object. A broker reads only the first."
            yield slip(key, evidence, "Merge the two.")
