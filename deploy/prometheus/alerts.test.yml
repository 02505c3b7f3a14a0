# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - interval: 1m
    # Everything is healthy for 20 minutes, and then goes wrong.
    input_series:
      - { series: 'up{instance="sale", job="seckill"}', values: 1x19 0x20 }
      - { series: 'baton_lock_wait_seconds_count{instance="sale", job="seckill"}', values: 0+100x40 }
      - { series: 'baton_lock_wait_seconds_sum{instance="sale", job="seckill"}', values: 0+1x19 20+100x20 }
      - { series: 'baton_lock_lost_total{instance="sale", job="seckill"}', values: 0x34 1x5 }
      - { series: 'seckill_purchases_total{outcome="sold_out"}', values: 0+100x40 }
      - { series: 'seckill_purchases_total{outcome="busy"}', values: 0x19 0+10x20 }
      - { series: 'seckill_notification_age_seconds_count', values: 0+10x40 }
      - { series: 'seckill_notification_age_seconds_sum', values: 0+1x19 20+9000x20 }
      - { series: 'scheduler_lateness_seconds_bucket{le="1"}', values: 0+10x19 200x20 }
      - { series: 'scheduler_lateness_seconds_bucket{le="16"}', values: 0+10x40 }
      - { series: 'scheduler_lateness_seconds_bucket{le="+Inf"}', values: 0+10x40 }
      - { series: 'scheduler_partitions_owned', values: 64x19 0x20 }
      - { series: 'etcd_mvcc_db_total_size_in_bytes{instance="etcd"}', values: 10x19 90x20 }
      - { series: 'etcd_server_quota_backend_bytes{instance="etcd"}', values: 100x40 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 19m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="NodeDown"}', value: 1 }
          - { labels: '{alertname="LockContention"}', value: 1 }
          - { labels: '{alertname="LockLost"}', value: 1 }
          - { labels: '{alertname="PurchasesUnanswered"}', value: 1 }
          - { labels: '{alertname="NotificationBacklog"}', value: 1 }
          - { labels: '{alertname="JobsLate"}', value: 1 }
          - { labels: '{alertname="NoScheduler"}', value: 1 }
          - { labels: '{alertname="EtcdNearlyFull"}', value: 1 }
