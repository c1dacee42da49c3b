# Two token servers on one Redis, behind HAProxy, with demo traffic. docs/operating.md explains it.
# `make cluster` runs these same commands as local processes.

x-token-server: &token-server
  build: .
  command: [serve, --rules, examples/rules.json]
  environment:
    TOKEN_SERVER_REDIS: redis://redis:6379 # Here, so that commands run by `docker compose exec` use it too.
    TOKEN_SERVER_ADMIN_TOKEN: "${TOKEN_SERVER_ADMIN_TOKEN:?put a long random one in the file .env}"
  working_dir: /demo
  depends_on:
    redis: {condition: service_healthy}
  restart: unless-stopped

services:
  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
    restart: unless-stopped

  server-1:
    <<: *token-server
    volumes: ["./examples:/demo/examples:ro", "state-1:/var/lib/token-server"]

  server-2:
    <<: *token-server
    volumes: ["./examples:/demo/examples:ro", "state-2:/var/lib/token-server"]

  haproxy:
    image: haproxy:3.0-alpine
    command: [haproxy, -db, -f, examples/haproxy.cfg]
    working_dir: /demo
    volumes: ["./examples:/demo/examples:ro"]
    ports:
      - "127.0.0.1:18730:18730" # Sentinel clients
      - "127.0.0.1:18731:18731" # HTTP decisions
      - "127.0.0.1:18732:18732" # Console
    depends_on: [server-1, server-2]
    stop_signal: SIGTERM # The image's own signal waits for clients to leave, which Java's never do.
    restart: unless-stopped

  traffic:
    build: .
    entrypoint: [python, examples/traffic.py]
    environment:
      DECISIONS_URL: http://haproxy:18731
    working_dir: /demo
    volumes: ["./examples:/demo/examples:ro"]
    healthcheck: {disable: true}
    init: true
    depends_on: [haproxy]

volumes:
  redis:
  state-1:
  state-2:
