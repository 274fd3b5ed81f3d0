# One machine: Temporal's development server and both workers, with the store in a volume.
#   docker compose -f infra/deploy/compose.yaml up --build
# For the code verifiers, add sandbox/compose.yaml.
name: temper

x-worker: &worker
  build:
    context: ../..
    dockerfile: infra/deploy/Dockerfile
    args: { DEVICE: cpu }
  environment:
    TEMPORAL_ADDRESS: temporal:7233
    TEMPER_STORE: /var/lib/temper/store
  volumes: ["store:/var/lib/temper"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges=true"]
  stop_grace_period: 30s
  restart: unless-stopped
  depends_on:
    temporal: { condition: service_healthy }
  healthcheck:
    test: [CMD, node, --eval, "fetch('http://127.0.0.1:8080/healthz').then(({ ok }) => process.exit(ok ? 0 : 1))"]
    start_period: 1m

services:
  temporal:
    image: temporalio/temporal:1.7.0
    command: [server, start-dev, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    # It has no authentication, so only this machine may reach it.
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: ["temporal:/home/temporal"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 5s
      retries: 12

  control:
    <<: *worker
    command: [worker, --role, control, --health-port, "8080"]

  compute:
    <<: *worker
    command: [worker, --role, compute, --health-port, "8080", --heartbeat-interval, "1"]

volumes:
  store:
  temporal:
