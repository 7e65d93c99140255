format: 1
name: reference
hardware: RabbitMQ 4.2.5, one node on two AMD EPYC cores with 24 GB, shared with the client
measured:
  version: '4.2'
  messages_held: 1000000
  size_bytes: 4096
  max_priority: 255
  queues: 5
node:
  cores: 2.0
  idle_mb: 146.0
  watermark_mb: 14400.0
  latency_us: 100.0
  mailbox_bytes: 8420.0
  long_mailbox: 34500.0
channel:
  publish_us: 20.2
  deliver_us: 6.11
  us_per_kb: 5.29
plugin:
  store_us: 18.3
  store_us_per_kb: 5.35
  store_us_per_tie: 2.34
  release_us: 24.6
  message_bytes: 2350.0
  heap_messages: 10000.0
  heap_bytes: 1700.0
classic:
  write_us: 27.9
  transient_write_us: 25.1
  us_per_kb: 2.79
  priority_us: 17.5
  write_us_per_level: 1.52
  read_us: 22.8
  take_us_per_level: 0.85
  deliver_us: 5.17
  dead_letter_us: 57.6
  long_mailbox_us_per_level: 47.7
  declare_us: 2000.0
  message_bytes: 25.7
  cached_messages: 4660.0
  cached_message_bytes: 6180.0
  dead_letter_bytes: 2700.0
  queue_bytes: 60000.0
quorum:
  write_us: 23.6
  transient_write_us: 23.6
  us_per_kb: 7.0
  priority_us: 0.0
  write_us_per_level: 0.0
  read_us: 0.0
  take_us_per_level: 0.0
  deliver_us: 13.4
  dead_letter_us: 33.3
  long_mailbox_us_per_level: 5.84
  declare_us: 10000.0
  message_bytes: 284.0
  cached_messages: 500000.0
  cached_message_bytes: 542.0
  dead_letter_bytes: 463.0
  queue_bytes: 66000.0
