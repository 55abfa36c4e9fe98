# docker build -t nodevigil:0.1.0 .                          the static binary alone
# docker build -t nodevigil:0.1.0-debian --target debian .   with a userland, laid out like node-problem-detector's image
# docker buildx build --platform linux/amd64,linux/arm64 ... either, for both architectures

# The compiler runs on the builder's own architecture, since under emulation it takes hours.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG BUILDARCH TARGETARCH
RUN case $TARGETARCH in amd64) echo x86_64 ;; arm64) echo aarch64 ;; *) echo "no build for $TARGETARCH" >&2; exit 1 ;; esac >/cpu \
    && rustup target add "$(cat /cpu)-unknown-linux-gnu" \
    && if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
        apt-get update && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
ENV CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY .cargo .cargo
COPY tools tools
COPY src src
COPY docs/detections.md docs/
RUN triple=$(cat /cpu)-unknown-linux-gnu \
    && cargo rustc --locked --release --target "$triple" --bin nodevigil -- -C target-feature=+crt-static \
    && cp "target/$triple/release/nodevigil" /nodevigil

FROM docker.io/library/debian:bookworm-slim AS debian
# The plugins in /config call iptables-save and systemctl.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates iptables systemd \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /nodevigil /nodevigil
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
COPY --from=build /nodevigil /nodevigil
ENTRYPOINT ["/nodevigil"]
