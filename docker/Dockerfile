# From the repository's root: docker build --file docker/Dockerfile --tag rowtide .
# This image has what librdkafka's build needs: C and C++ compilers, make, and OpenSSL's and zlib's headers.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin rowtide

FROM debian:bookworm-slim
# tzdata is for cursors kept in a named zone, ca-certificates for verifying servers, and the libraries for librdkafka.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 tzdata zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home rowtide
COPY --from=build /src/target/release/rowtide /usr/local/bin/rowtide
# By number, so that an orchestrator can tell that it isn't root.
USER 10001
WORKDIR /home/rowtide
ENTRYPOINT ["rowtide"]
CMD ["sync"]
