# From the top of the repository:  docker build --file deploy/Dockerfile --tag NAME .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --package quotaline \
    && install --strip target/release/quotaline /quotaline

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /quotaline /usr/bin/quotaline
# Under the name `ratelimit`, it takes the place of envoyproxy/ratelimit.
RUN ln -s /usr/bin/quotaline /bin/ratelimit \
    && install -d /etc/quotaline \
    && install -d -o 65532 -g 65532 /var/lib/quotaline
USER 65532:65532
EXPOSE 8080 8081
# No ENTRYPOINT, so that `/bin/ratelimit` works as a command, as it does in that project's image.
CMD ["quotaline", "serve", "--grpc", ":8081", "--http", ":8080", "--rules", "/etc/quotaline", "--state-dir", "/var/lib/quotaline"]
