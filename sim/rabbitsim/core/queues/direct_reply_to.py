"""Direct reply-to: answers go straight to the asking channel, through no real queue."""

from __future__ import annotations

import re
from typing import Final, final

from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node
from rabbitsim.core.queues.consumers import Consumer
from rabbitsim.core.queues.declaration import Declaration
from rabbitsim.core.queues.queue import Host, Queue
from rabbitsim.core.rules.options import CLASSIC
from rabbitsim.core.rules.settings import Settings

REPLY_TO: Final = "amq.rabbitmq.reply-to"
REPLY_ADDRESS: Final = re.compile(r"amq\.rabbitmq\.reply-to\.[\w-]{22}")


@final
class ReplyQueue(Queue):
    """The address of one channel. In results they all go by one name."""

    def __init__(self, host: Host, node: Node, address: str) -> None:
        declared = Declaration(REPLY_TO, CLASSIC, {}, durable=False)
        super().__init__(host, node, declared, Settings(CLASSIC, {}, {}, node.rules), 0)
        self.address: Final = address

    def subscribe(self, consumer: Consumer) -> None:
        self.enrol(consumer)

    def unsubscribe(self, consumer: Consumer) -> None:
        self.consumers.clear()
        self.host.close_reply_address(self.address)

    def accept(self, message: Message) -> None:
        self.stamp(message)
        consumer = next(iter(self.consumers))
        consumer.channel.deliver_reply(consumer, message)
        self.finish_step()

    def run(self) -> None:
        """Nothing ever waits here."""

    def waits_for_commit(self) -> bool:
        return self.rules.replies_are_queued

    def commit_target(self, namesake: Queue | None) -> Queue | None:
        return self if self.consumers else None

    def is_missed(self) -> bool:
        return False
