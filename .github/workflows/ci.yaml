name: CI

on:
  push:
    branches: [main]
  pull_request:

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
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --tag volwarden .
      - run: |
          for program in volwarden-webhook volwarden-reconciler volwarden-agent kubectl-volwarden; do
            docker run --rm --read-only volwarden "$program" --version
          done
