"""What a fault did, in a few lines."""

from dataclasses import dataclass, field

from rabbitsim.amqp.steps import Piece
from rabbitsim.testing.exploring.faults import Fault
from rabbitsim.units import format_duration
from rabbitsim.wording import counted

_EVENTS = {
    "drop": "the connection of the worker {} was lost {}",
    "kill": "the worker {} was killed {}, and was started again",
    "crash": "the broker crashed {1} (worker: {0}). It started again",
}
_MOMENTS = {
    ("before", "publish"): "as publish {number} was on its way to the broker",
    ("after", "publish"): "just after the broker took publish {number}",
    ("before", "confirm"): "after the broker stored publish {tag}, before its confirm",
    ("after", "confirm"): "just after the confirm of publish {tag}",
    ("before", "delivery"): "as delivery {tag} was on its way",
    ("after", "delivery"): "during the work on delivery {tag}",
    ("during", "wait"): "in the middle of its work, at wait {number}, with delivery {tag} unacknowledged",
    ("before", "ack"): "after the work on delivery {tag}, before its {method}",
    ("after", "ack"): "just after the {method} of delivery {tag}",
}


@dataclass
class Story:
    """It is filled in as the run goes on."""

    fault: Fault
    piece: Piece
    worker: str
    at_s: float
    confirms: bool  # the connection had asked for them
    acks: bool  # its consumers acknowledge
    lost_in_crash: int = 0
    endings: list[str] = field(default_factory=list)
    redeliveries: int = 0
    came_again: bool = False  # the message whose delivery or ack it was
    reconnected: bool = False

    def lines(self) -> list[str]:
        fault = self.fault
        moment = _MOMENTS[fault.when, fault.place.step].format(
            number=fault.place.number, tag=self.piece.tag, method=self.piece.method
        )
        at = format_duration(self.at_s) if self.at_s else "0 s"
        events = [f"At {at}, {_EVENTS[fault.kind].format(self.worker, moment)}.", *self.endings]
        if self.lost_in_crash:
            events.append(f"The crash lost {counted(self.lost_in_crash, 'message')}.")
        others = self.redeliveries
        if fault.place.step in ("delivery", "wait", "ack"):
            events.append("The message came again." if self.came_again else "The message did not come again.")
            others -= self.came_again
        if others:
            events.append(f"The broker delivered {counted(others, 'other message')} again.")
        if not self.reconnected:
            events.append("The worker did not connect again before the test ended.")
        return [f"  {event}" for event in events] + [remedy for remedy in [self._remedy()] if remedy]

    def _remedy(self) -> str | None:
        step, kind = self.fault.place.step, self.fault.kind
        if self.lost_in_crash:
            return (
                "A message survives a crash only if it is persistent, its queue is durable, and it was confirmed. "
                "A dead letter needs quorum queues with at-least-once dead-lettering too. The delay plugin confirms "
                "before it writes, so delay in such queues."
            )
        if step == "publish" and not self.confirms and kind != "kill" and not self.redeliveries:
            return (
                "Without confirms, a publisher cannot know what arrived. Use them, and resend what gets none."
            )
        if not self.reconnected:
            return "Make the worker reconnect or end when its connection is lost, and give it time for that."
        if self.came_again or (self.redeliveries and step in ("publish", "confirm")):
            return "A message can always come twice. Make the work safe to repeat, or store its id together with it."
        if step in ("publish", "confirm"):
            return "A publisher that sends again can send a message twice. Give each an id, so that consumers can tell."
        if not self.acks:
            return "With auto_ack, the broker forgets a message as it sends it. Ack by hand, after the work."
        if step == "ack" and self.fault.when == "after":
            return "The broker forgets a message at its ack. Ack after the work is done (in Celery, acks_late=True)."
        return None
