groups:
  - name: rowcast
    rules:
      - alert: RowcastGatewayDown
        expr: up{job="rowcast"} == 0 or rowcast_ready == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: A gateway is down, or out of touch with the database. Read its log.

      - alert: RowcastNoSequencer
        expr: max(rowcast_sequencer) == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No gateway sequences, so nothing is delivered. Run rowcast doctor.

      - alert: RowcastOutboxStuck
        expr: max(rowcast_outbox_oldest_seconds) > 60
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Changes have waited over a minute. Read the sequencer's log.

      - alert: RowcastTableUnwatched
        expr: max(rowcast_unwatched_resources) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A table or its trigger is gone. Run rowcast migrate.

      - alert: RowcastDirectoryFailing
        expr: max(rowcast_directory_failing) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A directory query fails, and locks users out. Run rowcast doctor.

      - alert: RowcastSlowFanout
        expr: histogram_quantile(0.99, sum by (le) (rate(rowcast_fanout_latency_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Deliveries take over a second. Look for long transactions, or add a gateway.

      - alert: RowcastPoolExhausted
        expr: max(rowcast_pool_connections{state="waiting"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Requests queue for the database. Add indexes, or raise database.pool_size.

      - alert: RowcastClientsKeepRefetching
        expr: sum(rate(rowcast_resets_total{reason!~"subscriber_overflow|replay_unavailable"}[5m])) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Streams are reset again and again. The reason label says why.
