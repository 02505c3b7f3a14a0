ARG RUST_IMAGE=rust:1.95.0-trixie
ARG RUNTIME_IMAGE=debian:13.1-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /baton
COPY . .
RUN make build

FROM ${RUNTIME_IMAGE}
RUN useradd --create-home --uid 10001 baton && install -d -o baton -m 700 /run/baton
COPY --from=build /baton/target/release/seckill /baton/target/release/scheduler \
    /baton/target/release/loadtest /baton/target/release/lockctl /usr/local/bin/
COPY deploy/image/entrypoint deploy/image/is-ready deploy/image/prove deploy/image/seed /usr/local/bin/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 10001
WORKDIR /home/baton
ENTRYPOINT ["entrypoint"]
CMD ["seckill", "serve"]
