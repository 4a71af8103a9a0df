# Set the three secrets, each from `openssl rand -hex 32`, in the environment or in deploy/.env.
# AGENT_TOKEN is the key for `docker compose exec fabriclens fabriclens token NODE`.
services:
  clickhouse:
    image: clickhouse/clickhouse-server:25.8
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: fabriclens
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it}
    volumes: ["clickhouse:/var/lib/clickhouse"]
    ulimits:
      nofile: 262144
    healthcheck:
      test: ["CMD", "wget", "-q", "--spider", "http://127.0.0.1:8123/ping"]
      interval: 5s
      retries: 24

  fabriclens:
    build: {context: .., dockerfile: deploy/Dockerfile}
    restart: unless-stopped
    depends_on:
      clickhouse: {condition: service_healthy}
    environment:
      FABRICLENS_CLICKHOUSE: clickhouse://fabriclens:${CLICKHOUSE_PASSWORD}@clickhouse/fabriclens
      AGENT_TOKEN: ${AGENT_TOKEN:?set it}
      OPERATOR_TOKEN: ${OPERATOR_TOKEN:?set it}
    # This is plain HTTP: put a proxy with TLS in front, or add a certificate, before you widen it.
    ports: ["${LISTEN:-127.0.0.1}:8471:8471"]
    volumes:
      - ./compose.toml:/etc/fabriclens/fabriclens.toml:ro
      - fabriclens:/var/lib/fabriclens
    # A detection pass is finished before the database is closed.
    stop_grace_period: 5m
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 16g

volumes:
  clickhouse:
  fabriclens:
