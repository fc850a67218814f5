name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  SOURCE_URL: ${{ github.server_url }}/${{ github.repository }}

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/release/version "$GITHUB_REF_NAME"

  # It also leaves the images that it has checked, so that those are what is published.
  ci:
    needs: version
    uses: ./.github/workflows/ci.yaml

  plugin:
    needs: version
    strategy:
      matrix:
        # Not the image's build: a static glibc would load a desktop's own name services, and may crash on them.
        include:
          - {platform: linux_amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {platform: linux_arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {platform: darwin_amd64, runner: macos-15-intel, target: x86_64-apple-darwin}
          - {platform: darwin_arm64, runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --target "$TARGET" && rustup default 1.95
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - run: cargo build --release --locked --target "$TARGET" --package kubectl-volwarden
      - run: |
          program=target/$TARGET/release/kubectl-volwarden
          "$program" version --client
          .ci/release/plugin target/dist ${{ matrix.platform }} "$program"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-plugin-${{ matrix.platform }}
          path: target/dist

  publish:
    needs: [ci, plugin]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: target/dist
      - env:
          GH_TOKEN: ${{ github.token }}
          REGISTRY_AUTH_FILE: ${{ runner.temp }}/auth.json
        run: |
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          .ci/release/assemble target/dist "$registry" "$SOURCE_URL"
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          .ci/release/publish target/dist "$registry"
          case $GITHUB_REF_NAME in *-*) early=true ;; *) early=false ;; esac
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$early" target/dist/*
