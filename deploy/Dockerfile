# From the root of the checkout: docker build -f deploy/Dockerfile -t tidegate:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package tidegate && strip target/release/tidegate

FROM debian:bookworm-slim
COPY --from=build /src/target/release/tidegate /usr/local/bin/
# Object stores and identity providers are reached over HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN install --directory --owner=10001 --group=10001 /var/lib/tidegate
USER 10001:10001
WORKDIR /var/lib/tidegate
VOLUME /var/lib/tidegate
EXPOSE 9092 9464 9644
ENTRYPOINT ["tidegate"]
CMD ["serve", "--listen", ":9092", "--metrics-listen", ":9464"]
