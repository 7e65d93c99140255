name: delayed-exchange
description: The smallest delay with the plugin. A delayed exchange holds a message for its 60 s x-delay.
broker: {version: "4.2", profile: ideal}
exchanges:
  later: {type: x-delayed-message, arguments: {x-delayed-type: direct}}
queues:
  work: {}
bindings:
  - {exchange: later, queue: work, routing_key: work}
publishers:
  app: {exchange: later, routing_key: work, count: 1, delay: 60s}
consumers:
  worker: {queue: work}
expect:
  - outcomes.acked == 1
  - early == 0
  - late == 0
