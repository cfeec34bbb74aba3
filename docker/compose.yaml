# The demo in containers: a shop trades in PostgreSQL for a minute, and rowtide keeps MySQL equal to it.
#
#   cd docker && docker compose up --build --detach
#   docker compose exec postgres psql -U postgres shop -c 'SELECT count(*), sum(quantity) FROM orders'
#   docker compose exec mysql mysql -ushop -pdemo shop -e 'SELECT count(*), sum(quantity) FROM orders'
#   docker compose exec rowtide rowtide status
#   docker compose down --volumes
#
# To fill a second PostgreSQL through Kafka as well, first set COMPOSE_PROFILES=kafka. Then:
#
#   docker compose exec copy psql -U postgres shop -c 'SELECT count(*), sum(quantity) FROM orders'
#
# To fill ClickHouse as well, first set COMPOSE_PROFILES=clickhouse. Then:
#
#   docker compose exec clickhouse clickhouse-client -u shop --password demo -q 'SELECT count(*), sum(quantity) FROM shop.orders_current'
#
# No port is published, so the passwords reach no further than these containers.
name: rowtide-demo

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: demo
    volumes:
      - ../scripts/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
    # Both checks use TCP: while an image initialises its data, it answers on its socket only.
    healthcheck: &postgres-is-ready
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 60

  mysql:
    image: mysql:8.4
    command: [--local-infile=1]
    environment:
      MYSQL_DATABASE: shop
      MYSQL_USER: shop
      MYSQL_PASSWORD: demo
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    healthcheck:
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --user=shop, --password=demo]
      interval: 2s
      retries: 60

  trade:
    image: postgres:17
    command: [psql, "postgres://postgres:demo@postgres/shop", --command, "CALL trade('1 minute')"]
    depends_on:
      rowtide: { condition: service_started }

  rowtide:
    build: &rowtide
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      ROWTIDE_SOURCE: postgres://postgres:demo@postgres/shop
      ROWTIDE_TARGET: mysql://shop:demo@mysql/shop
    depends_on:
      postgres: { condition: service_healthy }
      mysql: { condition: service_healthy }

  # The image's own settings are for clients on the same host, and setting any one replaces them all.
  kafka:
    profiles: [kafka]
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  copy:
    profiles: [kafka]
    image: postgres:17
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: demo
    healthcheck: *postgres-is-ready

  # Both wait for the broker by themselves.
  producer:
    profiles: [kafka]
    build: *rowtide
    environment:
      ROWTIDE_SOURCE: postgres://postgres:demo@postgres/shop
      ROWTIDE_TARGET: kafka://kafka:9092/shop
    volumes:
      - producer-state:/home/rowtide
    depends_on:
      postgres: { condition: service_healthy }
      kafka: { condition: service_started }

  consumer:
    profiles: [kafka]
    build: *rowtide
    environment:
      ROWTIDE_SOURCE: kafka://kafka:9092/shop
      ROWTIDE_TARGET: postgres://postgres:demo@copy/shop
    depends_on:
      copy: { condition: service_healthy }
      kafka: { condition: service_started }

  clickhouse:
    profiles: [clickhouse]
    image: clickhouse/clickhouse-server:25.8
    environment:
      CLICKHOUSE_DB: shop
      CLICKHOUSE_USER: shop
      CLICKHOUSE_PASSWORD: demo
    # By its name: while the image creates the database, it answers on loopback only.
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://clickhouse:8123/ping"]
      interval: 2s
      retries: 60

  analytics:
    profiles: [clickhouse]
    build: *rowtide
    environment:
      ROWTIDE_SOURCE: postgres://postgres:demo@postgres/shop
      ROWTIDE_TARGET: clickhouse://shop:demo@clickhouse:8123/shop
    volumes:
      - analytics-state:/home/rowtide
    depends_on:
      postgres: { condition: service_healthy }
      clickhouse: { condition: service_healthy }

volumes:
  analytics-state:
  producer-state:
