"""Every difference between the RabbitMQ versions that are modelled."""

from __future__ import annotations

import re
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.time.clock import NEVER
from rabbitsim.errors import InputError

VERSIONS: Final = ["3.13", "4.2", "4.3"]
RELEASES: Final = {"3.13": "3.13.7", "4.2": "4.2.5", "4.3": "4.3.5"}

KHEPRI: Final = "khepri"
MNESIA: Final = "mnesia"

# How a quorum queue orders priorities.
NO_PRIORITIES: Final = 0
HIGH_AND_NORMAL: Final = 1
STRICT_PRIORITIES: Final = 2


@final
class Rules:
    def __init__(self, version: str, metadata_store: str | None = None) -> None:
        series = series_of(version)
        since_4_0, since_4_2, since_4_3 = series >= (4, 0), series >= (4, 2), series >= (4, 3)
        self.version: Final = version
        self.release: Final = RELEASES.get(version, version + ".0")
        # The first is that of a new node. One that was upgraded keeps Mnesia for as long as it can.
        self.metadata_stores: Final = [KHEPRI] * since_4_2 + [MNESIA] * (not since_4_3)
        self.metadata_store: Final = metadata_store or self.metadata_stores[0]
        self.max_message_size: Final[i64] = (16 if since_4_0 else 128) * 1024 * 1024
        self.frame_min: Final[i64] = 8192 if since_4_0 else 4096
        self.anonymous_login: Final = since_4_0
        self.lists_log_exchange: Final = since_4_2

        self.has_delay_plugin: Final = not since_4_3
        # Khepri indexes the bindings of topic exchanges only, and a delayed exchange is of another type.
        self.delayed_topic_routes_nothing: Final = self.metadata_store == KHEPRI
        self.unmodelled_exchange_types: Final = ["x-local-random"] * since_4_0 + [
            "x-modulus-hash"
        ] * since_4_3
        self.transient_exchanges_survive: Final = self.metadata_store == KHEPRI
        self.allows_transient_shared_queues: Final = not since_4_3
        self.allows_global_prefetch: Final = not since_4_3
        # Celery raises a channel-wide prefetch for each task that it holds, but not on a broker that deprecates it.
        self.clients_use_global_prefetch: Final = not since_4_0
        self.has_mirroring_policies: Final = not since_4_0
        # What a classic queue keeps from the disk: the index of version 2, or the journal of version 1.
        self.idle_before_writing_us: Final[i64] = 1_000_000 if since_4_0 else 200_000
        self.writes_on_hibernating: Final = since_4_0
        self.most_unwritten: Final[i64] = 4096 if since_4_0 else 32_768
        self.empty_queue_is_written: Final = since_4_0
        self.deletes_stopped_queues: Final = not since_4_0  # later the attempt ends the connection
        # A channel subscribes again for a consumer whose classic queue went down; later it cancels the consumer.
        self.recovers_consumers: Final = not since_4_0
        # Changes to the topology need a majority, and a lost node's transient queues stay until it is back.
        self.metadata_needs_majority: Final = self.metadata_store == KHEPRI
        # A quorum queue leaves a crashed node's consumers their messages for a while.
        self.waits_for_disconnected_consumers: Final = since_4_3
        self.pattern_step_limit: Final = 50_000 if since_4_3 else 10_000_000
        self.longest_pattern: Final[i64] = 1024 if since_4_3 else NEVER
        self.allows_master_locator: Final = not since_4_3
        self.locators_are_merged: Final = since_4_0
        self.checks_queue_mode: Final = not since_4_3
        self.oldest_queue_version: Final = 2 if since_4_3 else 1
        self.refuses_stream_filters: Final = since_4_0
        self.knows_stream_filter_size: Final = since_4_3
        self.most_topic_hashes: Final[i64] = 2 if since_4_3 else 255
        # Before, a classic queue's next single active consumer is given no backlog until something else stirs it.
        self.cancel_wakes_queue: Final = since_4_0
        # The `redelivered` flag of a classic queue follows a mark that can get stuck; later, a count.
        self.redelivered_flag_can_stick: Final = not since_4_3
        self.reads_index_one_by_one: Final = since_4_0  # in a quiet queue; before, all at once and backwards
        # An `x-death` header that a client publishes is counted on from, and cuts cycles.
        self.trusts_published_deaths: Final = not since_4_0
        # Direct replies take delivery tags, count as routed, wait for a commit, and can be dead letters.
        self.replies_are_queued: Final = since_4_0
        # A commit for a queue that has been deleted ends the connection.
        self.commit_needs_its_queues: Final = since_4_0
        self.refuses_binding_replies: Final = since_4_3

        self.quorum_priorities: Final[i64] = (
            STRICT_PRIORITIES if since_4_3 else HIGH_AND_NORMAL if since_4_0 else NO_PRIORITIES
        )
        self.default_delivery_limit: Final[i64] = 20 if since_4_0 else NEVER
        self.delivery_limit_can_be_lifted: Final = since_4_0  # by a negative one
        self.unlimited_requeue_goes_last: Final = not since_4_3
        self.dead_letters_keep_failures: Final = since_4_0
        self.quorum_ranks_consumers: Final = since_4_0  # single active ones, by priority and prefetch
        self.quorum_orders_consumers_by_tag: Final = not since_4_0  # later by age
        self.quorum_drops_newest_first: Final = (
            not since_4_0
        )  # the order in which one trim sends its dead letters
        self.lifting_a_limit_admits_publishers: Final = since_4_0
        self.quorum_policy_sets_expiry: Final = not since_4_0  # even over a shorter argument
        self.policy_renews_quorum_lease: Final = not since_4_3
        self.quorum_counts_properties: Final = since_4_3  # towards max-length-bytes
        self.purge_takes_dead_letters: Final = since_4_3
        self.has_delayed_retry: Final = since_4_3
        # Failed deliveries are counted apart from returns: nack is no failure, and classic queues count too.
        self.counts_failures: Final = since_4_3
        # The timeout belongs to quorum queues, which take messages back; before, the channel is closed.
        self.queues_time_consumers_out: Final = since_4_3


def series_of(version: str) -> tuple[int, ...]:
    """The major and minor number, by which versions are ordered."""
    return tuple(int(number) for number in version.split(".")[:2])


def version_for(release: tuple[int, ...]) -> str:
    """The modelled version that stands for a real release: the first that is not older."""
    return next((version for version in VERSIONS if series_of(version) >= release[:2]), VERSIONS[-1])


def rules_for(version: object, metadata_store: str | None = None) -> Rules:
    """A release such as 4.2.5 stands for its series. Without `metadata_store`, a new node's is taken."""
    series = re.sub(r"^(\d+\.\d+)\.\d+$", r"\1", str(version))
    if series not in VERSIONS:
        raise InputError(f"RabbitMQ {version!r} is not modelled; choose one of {', '.join(VERSIONS)}")
    rules = Rules(series)
    if metadata_store is None:
        return rules
    if metadata_store not in rules.metadata_stores:
        stores = " or ".join(rules.metadata_stores)
        raise InputError(f"the `metadata_store` of RabbitMQ {series} is {stores}, not {metadata_store!r}")
    return Rules(series, metadata_store)
