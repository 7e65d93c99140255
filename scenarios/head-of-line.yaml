name: head-of-line
description: A 5 s per-message TTL is stuck behind a 60 s one, because only the head of a queue expires.
broker: {version: "4.2", profile: ideal}
queues:
  wait:
    arguments: {x-dead-letter-exchange: "", x-dead-letter-routing-key: work}
  work: {}
publishers:                        # both publish at time zero, in this order
  long: {routing_key: wait, count: 1, delay: 60s, delay_with: expiration}
  short: {routing_key: wait, count: 1, delay: 5s, delay_with: expiration}
consumers:
  worker: {queue: work}
expect:
  - outcomes.acked == 2
  - late == 1
  - lateness.max == 55s
