name: order-reminders
description: A million orders with differing reminder times, through a delayed exchange into a priority queue.
seed: 1
broker: {version: "4.2"}
exchanges:
  reminders: {type: x-delayed-message, arguments: {x-delayed-type: direct}}
queues:
  due: {arguments: {x-max-priority: 10}}
bindings:
  - {exchange: reminders, queue: due, routing_key: remind}
publishers:
  shop:
    exchange: reminders
    routing_key: remind
    count: 1_000_000
    arrivals: {poisson: 500/s}
    delay: {uniform: [1min, 30min]}
    priority: {choice: {1: 0.9, 5: 0.1}}
consumers:
  notifier: {queue: due, count: 8, prefetch: 1, service: {exponential: 12ms}}
expect:
  - outcomes.acked == published
  - early == 0
  - lateness.p99 < 1s
