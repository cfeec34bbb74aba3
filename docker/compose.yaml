# The demo in containers: a shop trades in PostgreSQL for a minute, and rowtide keeps MySQL equal to it.
#
#   cd docker && docker compose up --build --detach
#   docker compose exec postgres psql -U postgres shop -c 'SELECT count(*), sum(quantity) FROM orders'
#   docker compose exec mysql mysql -ushop -pdemo shop -e 'SELECT count(*), sum(quantity) FROM orders'
#   docker compose exec rowtide rowtide status
#   docker compose down --volumes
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
    healthcheck:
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
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      ROWTIDE_SOURCE: postgres://postgres:demo@postgres/shop
      ROWTIDE_TARGET: mysql://shop:demo@mysql/shop
    depends_on:
      postgres: { condition: service_healthy }
      mysql: { condition: service_healthy }
