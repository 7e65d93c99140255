name: priority-prefetch
description: An urgent message waits behind a hundred others, because unlimited prefetch has emptied the queue.
# Repair it with: --set consumers.worker.prefetch=1
broker: {version: "4.2", profile: ideal}
queues:
  work: {arguments: {x-max-priority: 10}}
publishers:
  bulk: {routing_key: work, count: 100, priority: 0}
  urgent: {routing_key: work, count: 1, priority: 9, start: 500ms}
consumers:
  worker: {queue: work, service: 1s}
expect:
  - priorities.9.wait.queue.max == 0s
  - priorities.9.wait.buffer.max == 99.5s
  - finding_counts.priority-ineffective == 1
