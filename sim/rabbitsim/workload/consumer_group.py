"""What the workers of one scripted consumer share: their settings, and what becomes of a failure."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from rabbitsim.core import REJECT, Channel, Message, Table
from rabbitsim.workload.chains import Chains
from rabbitsim.workload.connector import Connector
from rabbitsim.workload.handler import Handler
from rabbitsim.workload.limits import Limits
from rabbitsim.workload.publication import Publication
from rabbitsim.workload.retry import Retries
from rabbitsim.workload.totals import Totals

CRASH: Final = -1  # in place of a verdict


@final
class ConsumerGroup:
    """`on_failure` is a verdict for the broker, or CRASH. A `heartbeat_us` of 0 is a client that never misses one."""

    def __init__(
        self,
        connector: Connector,
        *,
        queue: str,
        prefetch: int,
        arguments: Table,
        heartbeat_us: i64,
        handler: Handler,
        service_in_payload: bool,
        on_failure: i64,
        restart_us: i64,
        retries: Retries | None,
        publications: list[Publication],
        chains: Chains,
        limits: Limits,
        totals: Totals,
    ) -> None:
        self.connector: Final = connector
        self.cluster: Final = connector.cluster
        self.name: Final = connector.name
        self.queue: Final = queue
        self.prefetch: Final = prefetch
        self.arguments: Final = arguments
        self.heartbeat_us: Final = heartbeat_us
        self.handler: Final = handler
        self.crashes: Final[bool] = on_failure == CRASH
        self.restart_us: Final = restart_us
        self.publications: Final = vec[Publication](publications)
        self.limits: Final = limits
        self.totals: Final = totals
        self._service_in_payload: Final = service_in_payload
        self._on_failure: Final = on_failure
        self._retries: Final = retries
        self._chains: Final = chains
        self._retried: Final[
            dict[int, int]
        ] = {}  # by the copy's row, as a header of the copy would count them

    def service_us(self, message: Message, attempt: i64) -> i64:
        if self._service_in_payload:
            return i64(message.payload)
        return self.handler.service_us.draw(attempt, self._chains.origin(i64(message.number)))

    def fails(self, message: Message, attempt: i64) -> bool:
        number = i64(message.number)
        return self.handler.can_fail and self.handler.fails(attempt, number, self._chains.origin(number))

    def answer_failure(self, channel: Channel, tag: i64, message: Message, attempt: i64) -> bool:
        """False if it has a retry to publish, and the broker cannot take that now."""
        retries = self._retries
        if retries is None:
            channel.settle(tag, self._on_failure)
            return True
        earlier: i64 = self._retried.get(int(message.row), 0)
        if earlier >= retries.most:
            channel.settle(tag, REJECT)
            return True
        if not retries.send(channel, tag, message, earlier, attempt):
            return False
        self._retried[int(message.row)] = earlier + 1
        return True
