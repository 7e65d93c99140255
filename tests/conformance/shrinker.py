"""Cut a program down while it keeps a property. Candidates go in batches, as real runs mostly sleep."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator

from player import Json

Actions = list[Json]
Part = tuple[int | str, ...]  # the path to an action, or to one of its optional keys

REQUIRED = {
    "op", "queue", "exchange", "routing_key", "body", "source", "destination", "until", "name", "pattern",
    "definition", "consumer_tag", "delivery_tag", "active", "on",
}  # fmt: skip


def whole_actions(actions: Actions) -> Iterator[Part]:
    return ((index,) for index, action in enumerate(actions) if action.get("until") != 0)


def optional_keys(actions: Actions) -> Iterator[Part]:
    for index, action in enumerate(actions):
        for key, value in action.items():
            if isinstance(value, dict) and value:
                yield from ((index, key, inner) for inner in value)
            elif key not in REQUIRED:
                yield (index, key)


def without(actions: Actions, parts: list[Part]) -> Actions:
    smaller = dict(enumerate(copy.deepcopy(actions)))
    for *path, last in parts:
        table = smaller
        for key in path:
            table = table[key]
        del table[last]
    return list(smaller.values())


def shrink(actions: Actions, holds: Callable[[list[Actions]], list[bool]]) -> Actions:
    """`holds` says for each of several programs whether it still has the property."""
    for parts_of in (whole_actions, optional_keys, whole_actions):
        while True:
            parts = list(parts_of(actions))
            alone = holds([without(actions, [part]) for part in parts])
            spare = [part for part, held in zip(parts, alone, strict=True) if held][::-1]
            if not spare:
                break
            # Parts that can each go may not all go together: take the longest run of them that can.
            together = [without(actions, spare[:count]) for count in range(len(spare), 0, -1)]
            kept = [smaller for smaller, held in zip(together, holds(together), strict=True) if held]
            if not kept:
                break
            actions = kept[0]
    return actions
