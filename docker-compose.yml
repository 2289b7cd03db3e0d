# Kafka, PostgreSQL, the daemon and the demo's traffic, for one machine:
#
#   docker compose up --build --detach
#   docker compose exec postgres psql -U sapma -c "select series, kind, summary from alarms"
#
# Ports are published on loopback only, since Kafka has no login here and the passwords are known.

x-sapma: &sapma
  build: .
  init: true
  restart: unless-stopped
  environment:
    KAFKA: kafka:19092
    DATABASE: postgresql://sapma:${POSTGRES_PASSWORD:-sapma}@postgres/sapma
    SAPMA_TOKEN: ${SAPMA_TOKEN:-sapma-demo-token}

services:
  kafka:
    image: apache/kafka:4.0.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 15s
      timeout: 30s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: sapma
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-sapma}
    healthcheck:
      # Over TCP, which the image's first, temporary server does not listen on.
      test: pg_isready --host 127.0.0.1 --username sapma
      interval: 5s
      start_period: 30s

  daemon:
    <<: *sapma
    command: [run, /etc/sapma/compose.yaml]
    ports: ["127.0.0.1:8080:8080"]
    stop_grace_period: 30s
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  traffic:
    <<: *sapma
    command: [produce, --demo, --follow, --config, /etc/sapma/compose.yaml]
    depends_on:
      kafka: {condition: service_healthy}

volumes:
  kafka:
  postgres:
