# The whole of Baton on one host. docs/operations.md explains it.

x-baton: &baton
  image: ${BATON_IMAGE:-baton:local}
  pull_policy: never # `seed` builds it
  init: true # reaps what a job's command leaves behind
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["secrets:/run/baton:ro"]

x-logs: &logs
  driver: json-file
  options: { max-size: 10m, max-file: "3" }

x-server: &server
  restart: unless-stopped
  logging: *logs

x-health: &health
  interval: 2s
  timeout: 3s
  retries: 30

x-settings: &settings
  BATON_REDIS: redis://redis
  BATON_ETCD: etcd://etcd1,etcd2,etcd3
  BATON_LISTEN: 0.0.0.0:8080
  BATON_LOG_FORMAT: ${BATON_LOG_FORMAT:-text}

x-stores-ready: &stores-ready
  redis: { condition: service_healthy }
  etcd1: { condition: service_healthy }
  etcd2: { condition: service_healthy }
  etcd3: { condition: service_healthy }

x-node: &node
  <<: [*baton, *server]
  environment: *settings
  depends_on:
    seed: { condition: service_completed_successfully }
  healthcheck:
    <<: *health
    test: [CMD, is-ready]

x-seckill: &seckill
  <<: *node
  command: [seckill, serve, --lock, "${SALE_LOCK:-redis://redis}", --strategy, "${SALE_STRATEGY:-batched}"]

x-scheduler: &scheduler
  <<: *node
  command: [scheduler, node]
  stop_grace_period: 1m # to finish its runs

x-etcd: &etcd
  <<: *server
  image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.16}
  environment:
    ETCD_DATA_DIR: /data/${ETCD_FOLDER:-etcd}
    ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
    ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
    ETCD_INITIAL_CLUSTER: etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380
    # Uncompacted, the history of runs fills the quota.
    ETCD_AUTO_COMPACTION_MODE: periodic
    ETCD_AUTO_COMPACTION_RETENTION: 30s
    ETCD_PRE_VOTE: "true"
  healthcheck:
    <<: *health
    test: [CMD, etcdctl, member, list]

services:
  redis:
    <<: *server
    image: ${REDIS_IMAGE:-redis:8.0.2}
    command: >-
      redis-server --appendonly yes --appendfsync always --save ""
      --maxmemory ${REDIS_MEMORY:-2gb} --maxmemory-policy noeviction --protected-mode no
    volumes: ["redis:/data"]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  etcd1:
    <<: *etcd
    command: etcd --name etcd1 --advertise-client-urls http://etcd1:2379 --initial-advertise-peer-urls http://etcd1:2380
    volumes: ["etcd1:/data"]
  etcd2:
    <<: *etcd
    command: etcd --name etcd2 --advertise-client-urls http://etcd2:2379 --initial-advertise-peer-urls http://etcd2:2380
    volumes: ["etcd2:/data"]
  etcd3:
    <<: *etcd
    command: etcd --name etcd3 --advertise-client-urls http://etcd3:2379 --initial-advertise-peer-urls http://etcd3:2380
    volumes: ["etcd3:/data"]

  zookeeper:
    <<: *server
    image: ${ZOOKEEPER_IMAGE:-zookeeper:3.9.3}
    profiles: [zookeeper]
    environment:
      ZOO_TICK_TIME: "1000"
      ZOO_AUTOPURGE_PURGEINTERVAL: "1"
      ZOO_ADMINSERVER_ENABLED: "false"
    volumes: ["zookeeper:/data", "zookeeper-log:/datalog"]
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/2181 && echo srvr >&3 && grep -q Mode <&3"]

  seed:
    <<: *baton
    build: { context: ., dockerfile: deploy/image/Dockerfile }
    command: [seed]
    environment: *settings
    volumes: ["secrets:/run/baton"]
    depends_on: *stores-ready

  seckill1: *seckill
  seckill2: *seckill
  seckill3: *seckill

  scheduler1: { <<: *scheduler, hostname: scheduler1 }
  scheduler2: { <<: *scheduler, hostname: scheduler2 }
  scheduler3: { <<: *scheduler, hostname: scheduler3 }

  balancer:
    <<: *server
    image: ${HAPROXY_IMAGE:-haproxy:3.0.11}
    ports: ["127.0.0.1:${SALE_PORT:-8080}:8080"]
    volumes:
      - ./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
      - ./deploy/image/is-ready:/usr/local/bin/is-ready:ro
    depends_on:
      seckill1: { condition: service_healthy }
      seckill2: { condition: service_healthy }
      seckill3: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, is-ready]

  prometheus:
    <<: *server
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v2.53.3}
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  loadtest:
    <<: *baton
    profiles: [loadtest]
    command: [prove]
    environment:
      BATON_TARGET: http://balancer:8080
      BATON_ETCD: etcd://etcd1,etcd2,etcd3
    volumes: ["secrets:/run/baton:ro", "runs:/home/baton"]
    depends_on:
      balancer: { condition: service_healthy }
      scheduler1: { condition: service_healthy }
      scheduler2: { condition: service_healthy }
      scheduler3: { condition: service_healthy }

volumes:
  redis:
  etcd1:
  etcd2:
  etcd3:
  zookeeper:
  zookeeper-log:
  prometheus:
  secrets:
  runs:
