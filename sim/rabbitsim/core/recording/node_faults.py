"""The kinds of harm that come from the loss of a node. As in `incidents`, each has its subject and its detail."""

from typing import Final

# A message met a queue that was down. For each: the queue; NODE_DOWN, NO_MAJORITY, ELECTION or STARTING.
NACKED: Final = "nacked-by-a-down-queue"
UNCONFIRMED_PUBLISH: Final = "published-to-a-down-queue"
DEAD_LETTER: Final = "dead-lettered-to-a-down-queue"
RELEASE: Final = "released-to-a-down-queue"

STUCK_DEAD_LETTER: Final = "dead-letter-awaits-a-down-queue"  # queue; the target
STRANDED: Final = "stranded-by-a-crash"  # queue
NOT_ON_DISK: Final = "lost-in-crash"  # queue or delayed exchange; IN_QUEUE or IN_PLUGIN
REPEATED: Final = "repeated-after-crash"  # queue or delayed exchange; IN_QUEUE or IN_PLUGIN
UNSYNCED_MIRROR: Final = "unsynced-mirror-promoted"  # queue
NODE_GONE: Final = "node-never-returned"  # queue or delayed exchange; IN_QUEUE, IN_PLUGIN or NO_MAJORITY
LATE_RELEASE: Final = "delayed-on-a-down-node"  # delayed exchange; duration_us late

NODE_DOWN: Final = "node down"
NO_MAJORITY: Final = "no majority"
ELECTION: Final = "election"
STARTING: Final = "still starting"
IN_QUEUE: Final = "classic queue"
IN_PLUGIN: Final = "plugin"
