# `make up` writes random keys to deploy/.env and starts this. Ports are open to this machine alone.
name: streamalign
services:
  streamalign:
    build: ..
    init: true
    restart: unless-stopped
    stop_grace_period: 60s
    ports: ["127.0.0.1:8000:8000"]
    environment:
      STREAMALIGN_REDIS_URL: redis://:${REDIS_PASSWORD:?run make deploy/.env}@redis:6379
      STREAMALIGN_ADMIN_KEYS: ${ADMIN_KEY:?run make deploy/.env}
      STREAMALIGN_LEARN_KEYS: ${LEARN_KEY:?run make deploy/.env}
      STREAMALIGN_PREDICT_KEYS: ${PREDICT_KEY:?run make deploy/.env}
    volumes: ["model:/data"]
    depends_on:
      redis: {condition: service_healthy}
  redis:
    image: redis:7.2
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s
      retries: 30
    volumes: ["log:/data"]
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    secrets: [predict_key]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamalign.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
secrets:
  predict_key: {environment: PREDICT_KEY}
volumes: {model: {}, log: {}, metrics: {}, grafana: {}}
