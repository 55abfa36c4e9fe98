# docker build -t nodevigil:0.1.0 .                          the static binary alone
# docker build -t nodevigil:0.1.0-debian --target debian .   with a userland, laid out like node-problem-detector's image

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY tools tools
COPY src src
RUN cargo rustc --locked --release --bin nodevigil -- -C target-feature=+crt-static

FROM docker.io/library/debian:bookworm-slim AS debian
# The plugins in /config call iptables-save and systemctl.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates iptables systemd \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/nodevigil /nodevigil
# The binary acts as the program whose name it is called by.
RUN mkdir -p /home/kubernetes/bin \
    && ln -s /nodevigil /node-problem-detector \
    && ln -s /nodevigil /home/kubernetes/bin/node-problem-detector \
    && ln -s /nodevigil /home/kubernetes/bin/log-counter \
    && ln -s /nodevigil /home/kubernetes/bin/health-checker
COPY image/config /config
ENTRYPOINT ["/node-problem-detector", "--config.system-log-monitor=/config/kernel-monitor.json,/config/readonly-monitor.json"]

# The last stage is the default.
FROM scratch AS static
COPY --from=build /src/target/release/nodevigil /nodevigil
ENTRYPOINT ["/nodevigil"]
