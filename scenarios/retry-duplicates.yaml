name: retry-duplicates
description: One subscriber's retries return through the shared exchange, so the other gets the event three times.
# Repair it with: --set 'queues.wait.arguments.x-dead-letter-exchange=""' --set queues.wait.arguments.x-dead-letter-routing-key=billing
broker: {version: "4.2", profile: ideal}
exchanges:
  events: {type: topic}
  failed: {type: fanout}
queues:
  email: {}
  billing: {arguments: {x-dead-letter-exchange: failed}}
  wait: {arguments: {x-message-ttl: 10_000, x-dead-letter-exchange: events}}
bindings:
  - {exchange: events, queue: email, routing_key: order.*}
  - {exchange: events, queue: billing, routing_key: order.*}
  - {exchange: failed, queue: wait}
publishers:
  shop: {exchange: events, routing_key: order.created, count: 1}
consumers:
  mailer: {queue: email}
  biller: {queue: billing, fail: {attempts: 2}, on_failure: reject}
expect:
  - queues.email.outcomes.acked == 3
  - finding_counts.duplicate-delivery == 2
