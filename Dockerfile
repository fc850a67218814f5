# One image for the webhook, the reconciler, the agent and the chart's hooks.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked \
        --bin volwarden-webhook --bin volwarden-reconciler --bin volwarden-agent --bin kubectl-volwarden \
    && mkdir /out \
    && cd target/release \
    && cp volwarden-webhook volwarden-reconciler volwarden-agent kubectl-volwarden /out

# The C runtime and the public certificate authorities, with no shell or package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
LABEL org.opencontainers.image.title="Volwarden" org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /usr/share/doc/volwarden/LICENSE
COPY --from=build /out/ /usr/local/bin/
# By number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
CMD ["volwarden-reconciler", "--help"]
