# The kitchen example with its monitoring. docs/operations.md says how to start it.
name: rowcast

x-rowcast: &rowcast
  build: { context: .., dockerfile: docker/Dockerfile }
  environment:
    ROWCAST_DATABASE_URL: postgres://app:${PASSWORD:?set PASSWORD}@postgres/app
    ROWCAST_JWT_SECRET: ${ROWCAST_JWT_SECRET:?set ROWCAST_JWT_SECRET}
  volumes: [../examples/kitchen/rowcast.toml:/etc/rowcast/rowcast.toml:ro]
  read_only: true
  cap_drop: [ALL]

services:
  postgres:
    image: postgres:17
    environment: { POSTGRES_USER: app, POSTGRES_PASSWORD: "${PASSWORD:?set PASSWORD}" }
    volumes:
      - ../examples/kitchen/schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which is closed until the schema has been loaded.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, app]
      interval: 2s
      retries: 30

  migrate:
    <<: *rowcast
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  gateway:
    <<: *rowcast
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      migrate: { condition: service_completed_successfully }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment: { GF_SECURITY_ADMIN_PASSWORD: "${PASSWORD:?set PASSWORD}" }
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/rowcast.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/rowcast.json:ro

volumes:
  database:
