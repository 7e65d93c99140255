name: retry-cycle
description: A retry loop that works while the consumer is up drops messages as a cycle during its outage.
# Repair it with a TTL that outlasts the outage: --set queues.work.arguments.x-message-ttl=3600000
broker: {version: "4.2", profile: ideal}
queues:
  work:
    arguments: {x-message-ttl: 30_000, x-dead-letter-exchange: "", x-dead-letter-routing-key: retry}
  retry:
    arguments: {x-message-ttl: 10_000, x-dead-letter-exchange: "", x-dead-letter-routing-key: work}
publishers:
  app: {routing_key: work, count: 60, arrivals: {every: 10s}}
consumers:
  worker: {queue: work, fail: {attempts: 1}, on_failure: reject}
faults:
  - {at: 125s, outage: {consumer: worker, for: 2min}}
expect:
  - outcomes.expired == 10
  - finding_counts.dead-letter-cycle == outcomes.expired
