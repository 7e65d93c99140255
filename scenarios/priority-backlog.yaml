# Priority orders only the messages that are waiting in the queue.
# With `--set consumers.worker.start=0s` the consumer is already there and takes each message as it comes,
# so the fifth comes out fifth and the last expectation fails.
name: priority-backlog
description: Of ten messages the fifth has priority 5. It comes out first, but only if the consumer starts late.
broker: {version: "4.2", profile: ideal}
queues:
  work: {arguments: {x-max-priority: 10}}
publishers:                        # all publish at time zero, in this order
  before: {routing_key: work, count: 4, priority: 1}
  urgent: {routing_key: work, count: 1, priority: 5}
  after: {routing_key: work, count: 5, priority: 1}
consumers:
  worker: {queue: work, start: 10s, service: 1s}
expect:
  - outcomes.acked == 10
  - priorities.5.lateness.max < priorities.1.lateness.min
