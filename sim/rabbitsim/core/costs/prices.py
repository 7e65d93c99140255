"""What a broker's work costs in time and memory. Times are nanoseconds of one core."""

from __future__ import annotations

from collections import defaultdict
from typing import Final, final

from mypy_extensions import i64


@final
class Pauses:
    """How often a process stops, as to collect garbage or sync a file, and for how long."""

    def __init__(self, values: dict[str, float]) -> None:
        self.every: Final[i64] = round(values["pause_every"])
        self.shortest_us: Final[i64] = round(values["pause_us"])
        self.more_when_full_us: Final[i64] = round(values["full_pause_us"])


@final
class QueueCosts:
    """The costs of one queue type."""

    def __init__(self, values: dict[str, float]) -> None:
        self.write_ns: Final = _ns(values["write_us"])
        self.transient_write_ns: Final = _ns(values["transient_write_us"])
        self.ns_per_kb: Final = _ns(values["us_per_kb"])
        self.priority_ns: Final = _ns(values["priority_us"])
        self.write_ns_per_level: Final = _ns(values["write_us_per_level"])
        self.read_ns: Final = _ns(values["read_us"])
        self.take_ns_per_level: Final = _ns(values["take_us_per_level"])
        self.deliver_ns: Final = _ns(values["deliver_us"])
        self.dead_letter_ns: Final = _ns(values["dead_letter_us"])
        self.long_run_ns: Final = _ns(values["long_run_us"])
        self.long_mailbox_ns_per_level: Final = _ns(values["long_mailbox_us_per_level"])
        self.message_bytes: Final[i64] = round(values["message_bytes"])
        self.cached_messages: Final[i64] = round(values["cached_messages"])
        self.cached_message_bytes: Final[i64] = round(values["cached_message_bytes"])
        self.dead_letter_bytes: Final[i64] = round(values["dead_letter_bytes"])
        self.queue_bytes: Final[i64] = round(values["queue_bytes"])
        self.declare_ns: Final = _ns(values["declare_us"])
        self.wait_us: Final[i64] = round(values["wait_us"])
        self.pauses: Final = Pauses(values)


@final
class Costs:
    """Built from a profile's sections, whose keys the calibration page explains."""

    def __init__(self, sections: dict[str, dict[str, float]]) -> None:
        node, channel, plugin = sections["node"], sections["channel"], sections["plugin"]
        self.core_share: Final[i64] = round(1024 / node["cores"])  # of the node that one core is, in 1/1024
        self.idle_bytes: Final[i64] = round(node["idle_mb"] * 1e6)
        self.watermark_bytes: Final[i64] = round(node["watermark_mb"] * 1e6)
        self.latency_us: Final[i64] = round(node["latency_us"])
        self.mailbox_bytes: Final[i64] = round(node["mailbox_bytes"])
        self.long_mailbox: Final[i64] = max(1, round(node["long_mailbox"]))
        self.long_run: Final[i64] = max(1, round(node["long_run"]))
        self.half_full: Final[i64] = max(1, round(node["half_full_messages"]))
        self.timer_us: Final[i64] = round(node["timer_us"])
        self.publish_ns: Final = _ns(channel["publish_us"])
        self.deliver_ns: Final = _ns(channel["deliver_us"])
        self.channel_ns_per_kb: Final = _ns(channel["us_per_kb"])
        self.store_ns: Final = _ns(plugin["store_us"])
        self.store_ns_per_kb: Final = _ns(plugin["store_us_per_kb"])
        self.store_ns_per_tie: Final = _ns(plugin["store_us_per_tie"])
        self.release_ns: Final = _ns(plugin["release_us"])
        self.plugin_bytes: Final[i64] = round(plugin["message_bytes"])
        self.plugin_heap_messages: Final[i64] = round(plugin["heap_messages"])
        self.plugin_heap_bytes: Final[i64] = round(plugin["heap_bytes"])
        self.plugin_pauses: Final = Pauses(plugin)
        self.classic: Final = QueueCosts(sections["classic"])
        self.quorum: Final = QueueCosts(sections["quorum"])


def _ns(time_us: float) -> i64:
    return round(time_us * 1000)


FREE: Final = Costs(defaultdict(lambda: defaultdict(float, cores=1.0)))
