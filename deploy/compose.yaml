# docker compose -f deploy/compose.yaml up --build
name: attendant
services:
  attendant:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [PIP_EXTRA_INDEX_URL, TORCH_INDEX_URL]
    image: attendant:cpu
    init: true
    restart: unless-stopped
    stop_grace_period: 310s # The longest request, by limits.deadline_s.
    shm_size: 256m
    ulimits: {nofile: 65536} # HAProxy does not start with a few thousand.
    environment:
      ATTENDANT_API_KEYS: ${ATTENDANT_API_KEYS:?set it to one or more keys}
      ATTENDANT_METRICS_KEY: ${ATTENDANT_METRICS_KEY:?set it to a key for Prometheus}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets: [metrics_key]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for the user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/attendant.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/attendant.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/attendant.json:ro

secrets:
  metrics_key:
    environment: ATTENDANT_METRICS_KEY

volumes:
  data:
  prometheus:
