# The demo app without keys, and so published on loopback alone. docs/deployment.md says how to make it yours.
name: treadle

x-treadle: &treadle
  build: .
  init: true
  restart: on-failure
  environment:
    TREADLE_URL: postgresql://treadle:treadle@postgres:5432/treadle
    TREADLE_WAKEUP_URL: redis://redis:6379/0
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 15s

services:
  postgres:
    image: postgres:17
    restart: on-failure
    environment:
      POSTGRES_USER: treadle
      POSTGRES_PASSWORD: treadle
      POSTGRES_DB: treadle
    volumes:
      - jobs:/var/lib/postgresql/data
    healthcheck:
      <<: *checks
      # Over TCP: while the image creates the database, a server that is about to stop answers on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, treadle]

  redis:
    image: redis:7
    restart: on-failure
    # It carries only wake-ups, so it has nothing to save.
    command: [redis-server, --port, "6379", --save, ""]
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, -p, "6379", ping]

  server:
    <<: *treadle
    command:
      [treadle, serve, "treadle.demo:app", --host, 0.0.0.0, --port, "8000", --line-port, "9090",
       --no-auth, --allow-host, server]
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:3000:8000
      - 127.0.0.1:9090:9090
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]

  worker:
    <<: *treadle
    command: [treadle, worker, "treadle.demo:app", --health-port, "8001"]
    # The worker's grace, and time to hand back what is left.
    stop_grace_period: 30s
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8001/health')"]

volumes:
  jobs:
