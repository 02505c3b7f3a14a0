groups:
  - name: baton
    rules:
      - alert: NodeDown
        expr: up == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # Mean wait, since a hot item's lock is always contended and that alone does no harm.
      - alert: LockContention
        expr: rate(baton_lock_wait_seconds_sum{job="seckill"}[5m]) / rate(baton_lock_wait_seconds_count[5m]) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} waits long for locks. Look for a slow holder or a slow store."

      - alert: LockLost
        expr: increase(baton_lock_lost_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} lost a lock that it held. Look for pauses, or a store outage."

      - alert: PurchasesUnanswered
        expr: >-
          sum(rate(seckill_purchases_total{outcome=~"busy|unknown"}[5m]))
          / sum(rate(seckill_purchases_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of purchases end as busy or unknown. A node's /readyz may say why."

      - alert: NotificationBacklog
        expr: >-
          sum(rate(seckill_notification_age_seconds_sum[5m]))
          / sum(rate(seckill_notification_age_seconds_count[5m])) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Orders wait over a minute to be notified. The receiver is slow or failing."

      - alert: JobsLate
        expr: histogram_quantile(0.99, sum by (le) (rate(scheduler_lateness_seconds_bucket[5m]))) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Jobs start over five seconds late. Check clocks, etcd's disk and --max-commands."

      # Lateness is measured at a start, so it says nothing when nothing starts.
      - alert: NoScheduler
        expr: absent(scheduler_partitions_owned > 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No scheduler node owns a partition, so no job runs."

      - alert: EtcdNearlyFull
        expr: etcd_mvcc_db_total_size_in_bytes / etcd_server_quota_backend_bytes > 0.8
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is over 80% of its quota. Compact and defragment it."
