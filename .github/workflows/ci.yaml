name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: Swatinem/rust-cache@v2
      # As root, since the tests on loop disks are ignored without it.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run
      - if: always()
        run: sudo chown -R "$(id -u)" target ~/.cargo
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: sandbox-logs
          path: target/sandbox/run-*/sandbox-state/logs

  image:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      SOURCE_URL: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: command -v buildah || { sudo apt-get update && sudo apt-get install --yes buildah; }
      - run: |
          sudo --preserve-env=SOURCE_URL .ci/release/image localhost/volwarden
          container=$(sudo buildah from localhost/volwarden)
          for program in volwarden-webhook volwarden-reconciler volwarden-agent kubectl-volwarden; do
            sudo buildah run --runtime runc "$container" "$program" --version
          done
          mkdir -p target/dist
          sudo buildah push localhost/volwarden oci-archive:target/dist/image_${{ matrix.architecture }}.tar
      - uses: actions/upload-artifact@v4
        with:
          name: dist-image-${{ matrix.architecture }}
          path: target/dist
          retention-days: 7
      # The sandbox has run only on amd64.
      - if: matrix.architecture == 'amd64'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - if: matrix.architecture == 'amd64'
        run: |
          rustup toolchain install 1.95 --profile minimal && rustup default 1.95
          sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/image-check localhost/volwarden
