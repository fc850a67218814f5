# One image for the webhook, the reconciler, the agent and the chart's hooks.
# The builder needs Rust, a C compiler, a static glibc and Debian's certificate authorities.
ARG BUILDER=docker.io/library/rust:1.95-bookworm
ARG BASE=scratch

FROM $BUILDER AS build
WORKDIR /src
COPY . .
ENV CARGO_HOME=/cargo
# With --target, the flags spare build scripts and macros, which cannot be static.
# With --package, no feature that only the tests want is turned on.
RUN --mount=type=cache,id=volwarden-registry,target=/cargo/registry \
    --mount=type=cache,id=volwarden-target,target=/src/target \
    set -eu; \
    programs='volwarden-webhook volwarden-combined'; \
    target=$(rustc --print host-tuple); \
    RUSTFLAGS='-C target-feature=+crt-static -C force-unwind-tables=no -C link-arg=-Wl,-z,pack-relative-relocs' \
        cargo build --release --locked --target "$target" $(printf -- '--package %s ' $programs); \
    for program in $programs; do install -D -t /out/usr/local/bin "target/$target/release/$program"; done; \
    for name in volwarden-reconciler volwarden-agent kubectl-volwarden; do ln -s volwarden-combined /out/usr/local/bin/$name; done; \
    install -D -m 644 -t /out/usr/share/doc/volwarden LICENSE; \
    .ci/release/notices /out/usr/share/doc/volwarden $programs; \
    gzip --no-name /out/usr/share/doc/volwarden/NOTICES
# The public authorities. Then what scanners and the licences need to know of them, and of the glibc in the programs.
RUN set -eu; \
    cp --parents --dereference /etc/ssl/certs/ca-certificates.crt /usr/lib/os-release \
        /usr/share/common-licenses/LGPL-2.1 /usr/share/doc/ca-certificates/copyright /usr/share/doc/libc6/copyright /out; \
    mkdir -p /out/var/lib/dpkg/status.d; \
    for package in ca-certificates libc6; do dpkg-query --status $package > /out/var/lib/dpkg/status.d/$package; done; \
    echo 'hosts: files dns' > /out/etc/nsswitch.conf

FROM $BASE
LABEL org.opencontainers.image.title="Volwarden" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /
ENV PATH=/usr/local/bin
# By number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
CMD ["volwarden-reconciler", "--help"]
