format: 1
name: reference
hardware: RabbitMQ 4.2.5, one node on two AMD EPYC cores with 24 GB, shared with the client
measured: {version: '4.2', messages_held: 1000000, size_bytes: 4096, max_priority: 255, queues: 5}
node: {cores: 2, idle_mb: 146, watermark_mb: 14400, latency_us: 100, mailbox_bytes: 3000, long_mailbox: 20000}
channel: {publish_us: 20, deliver_us: 10, us_per_kb: 4}
plugin: {store_us: 38, store_us_per_kb: 4, release_us: 20, message_bytes: 1700}
classic: {write_us: 24, transient_write_us: 24, write_us_per_kb: 7, write_us_per_level: 1.9, read_us: 20, read_us_per_level: 3, deliver_us: 5, dead_letter_us: 65, long_mailbox_us_per_level: 30, declare_us: 1000, message_bytes: 140, message_bytes_per_level: 130, dead_letter_bytes: 3000, queue_bytes: 30000}
quorum: {write_us: 24, transient_write_us: 24, write_us_per_kb: 7, write_us_per_level: 0, read_us: 0, read_us_per_level: 0, deliver_us: 14, dead_letter_us: 35, long_mailbox_us_per_level: 5, declare_us: 10000, message_bytes: 1000, message_bytes_per_level: 0, dead_letter_bytes: 500, queue_bytes: 100000}
