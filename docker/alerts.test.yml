# Each series is healthy for twenty minutes, and then goes wrong.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'rowcast_ready', values: 1x20 0x20 }
      - { series: 'rowcast_sequencer', values: 1x20 0x20 }
      - { series: 'rowcast_outbox_oldest_seconds', values: 0x20 90+60x20 }
      - { series: 'rowcast_unwatched_resources', values: 0x20 1x20 }
      - { series: 'rowcast_directory_failing', values: 0x20 1x20 }
      - { series: 'rowcast_fanout_latency_seconds_bucket{le="0.1"}', values: 0+100x20 2000x20 }
      - { series: 'rowcast_fanout_latency_seconds_bucket{le="10"}', values: 0+100x41 }
      - { series: 'rowcast_fanout_latency_seconds_bucket{le="+Inf"}', values: 0+100x41 }
      - { series: 'rowcast_pool_connections{state="waiting"}', values: 0x20 5x20 }
      - { series: 'rowcast_resets_total{reason="bulk_change"}', values: 0x20 1+1x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="RowcastGatewayDown"}', value: 1 }
          - { labels: '{alertname="RowcastNoSequencer"}', value: 1 }
          - { labels: '{alertname="RowcastOutboxStuck"}', value: 1 }
          - { labels: '{alertname="RowcastTableUnwatched"}', value: 1 }
          - { labels: '{alertname="RowcastDirectoryFailing"}', value: 1 }
          - { labels: '{alertname="RowcastSlowFanout"}', value: 1 }
          - { labels: '{alertname="RowcastPoolExhausted"}', value: 1 }
          - { labels: '{alertname="RowcastClientsKeepRefetching"}', value: 1 }
