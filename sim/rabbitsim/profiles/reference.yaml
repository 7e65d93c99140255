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
  mailbox_bytes: 8160.0
  long_mailbox: 20900.0
channel:
  publish_us: 18.4
  deliver_us: 7.58
  us_per_kb: 4.52
plugin:
  store_us: 23.5
  store_us_per_kb: 5.23
  store_us_per_tie: 1.63
  release_us: 23.9
  message_bytes: 1500
  heap_messages: 10000
  heap_bytes: 3000
classic:
  write_us: 26.9
  transient_write_us: 24.2
  us_per_kb: 3.39
  priority_us: 19.1
  write_us_per_level: 1.51
  read_us: 22.1
  take_us_per_level: 0.731
  deliver_us: 5.52
  dead_letter_us: 57.8
  long_mailbox_us_per_level: 40.9
  declare_us: 2000.0
  message_bytes: 31.0
  cached_messages: 4790.0
  cached_message_bytes: 6170.0
  dead_letter_bytes: 2750.0
  queue_bytes: 60000.0
quorum:
  write_us: 23.3
  transient_write_us: 23.3
  us_per_kb: 7.0
  priority_us: 0.0
  write_us_per_level: 0.0
  read_us: 0.0
  take_us_per_level: 0.0
  deliver_us: 13.6
  dead_letter_us: 33.1
  long_mailbox_us_per_level: 5.69
  declare_us: 10000.0
  message_bytes: 290.0
  cached_messages: 500000.0
  cached_message_bytes: 564.0
  dead_letter_bytes: 445.0
  queue_bytes: 66000.0
