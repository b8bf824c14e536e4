name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  version:
    name: PostgreSQL ${{ matrix.major }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        major: [14, 15, 16, 17, 18]
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # The tests build the releases from history.
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: |
          pg_config=$(scripts/conda-postgres.sh ${{ matrix.major }})
          make test-version PG_CONFIG="$pg_config"

  once:
    name: Command, Python and licences
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make test-once
      - run: cargo install --locked cargo-deny
      - run: make licences

  peers:
    name: Debezium, Kafka Connect and Flink
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make test-peers PG_CONFIG=/usr/lib/postgresql/16/bin/pg_config

  packages:
    name: Packages for Ubuntu's own PostgreSQL
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make package PG_CONFIG=/usr/lib/postgresql/16/bin/pg_config
      - run: sudo apt-get install -y ./target/packages/*.deb && walfeed --version
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/packages/*.deb
