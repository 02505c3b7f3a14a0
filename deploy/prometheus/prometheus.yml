global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: seckill
    static_configs:
      - targets: ["seckill1:8080", "seckill2:8080", "seckill3:8080"]
  - job_name: scheduler
    static_configs:
      - targets: ["scheduler1:8080", "scheduler2:8080", "scheduler3:8080"]
  - job_name: etcd
    static_configs:
      - targets: ["etcd1:2379", "etcd2:2379", "etcd3:2379"]
