# From the repository's root: docker build -f docker/Dockerfile -t rowcast .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY examples/household examples/household
COPY migrations migrations
COPY sql sql
COPY src src
RUN cargo build --release --locked && strip target/release/rowcast

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/rowcast /usr/local/bin/
USER 65532:65532
WORKDIR /etc/rowcast
ENV ROWCAST_LISTEN=0.0.0.0:8080 ROWCAST_ADMIN_LISTEN=0.0.0.0:9464
EXPOSE 8080 9464
ENTRYPOINT ["rowcast"]
CMD ["serve"]
