# export NEARVOTE_API_KEY=$(openssl rand -hex 24)
# NEARVOTE_KEY_LINES="$NEARVOTE_API_KEY predict read write" docker compose -f docker/compose.yaml up
name: nearvote
services:
  nearvote:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu # For a GPU: cuda, and add `gpus: all` to the service.
    environment:
      NEARVOTE_API_KEYS: /run/secrets/api-keys
      NEARVOTE_METRICS_HOST: 0.0.0.0 # Not published: only Prometheus reaches it.
      NEARVOTE_METRICS_PORT: "9464"
    ports: ["127.0.0.1:50051:50051"]
    secrets: [api-keys]
    volumes: ["data:/data"]
    stop_grace_period: 40s
    restart: unless-stopped
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]
secrets:
  api-keys:
    environment: NEARVOTE_KEY_LINES
volumes:
  data:
