"""Names that tell apart the queues and exchanges of several virtual hosts."""

from dataclasses import dataclass
from itertools import starmap
from operator import itemgetter
from typing import Self

from rabbitsim.core import Cluster


@dataclass(frozen=True)
class Naming:
    vhosts: list[str]
    """Those that the run has used, in order of name. There is at least one."""
    home: str
    """The one whose objects go by their bare names: the only one, or else the default one."""

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        home = cluster.vhost().name
        used = set(cluster.history.vhosts())
        used |= {each.vhost for each in cluster.journal.incidents.values()}
        for name, vhost in cluster.vhosts.items():
            if name not in used and any(exchange.has_delayed for exchange in vhost.exchanges.values()):
                used.add(name)
        vhosts = sorted(used or [home])
        return cls(vhosts, home if len(vhosts) > 1 else vhosts[0])

    @property
    def several(self) -> bool:
        return len(self.vhosts) > 1

    def label(self, vhost: str, name: str) -> str:
        """The default exchange keeps its empty name."""
        return name if vhost == self.home or not name else f"{name}@{vhost}"

    def labels(self, homes: list[tuple[str, str]]) -> list[str]:
        return list(starmap(self.label, homes) if self.several else map(itemgetter(1), homes))
