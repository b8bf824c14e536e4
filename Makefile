# make            build the plugin and the command, optimised
# make demo       show it at work on a scratch server
# make test       lint, unit, regress and e2e, each also a target of its own
# make test-all   the same on PostgreSQL 14 to 18, and the plugin's tests on two early minor releases
# make test-peers against Debezium, Kafka Connect, Flink, three brokers, and TLS and SASL
# make stress     half an hour of crashes, kills and cancelled calls, then a long sweep of
#                 types and options, and many histories with early-drop on and off
#                 (STRESS_SECONDS=, SWEEP_SCALE=, HISTORIES=, SEED=)
# make test-limits, test-valgrind, test-discard-caches, test-asserts
#                 slow checks: huge values, memory errors, a server with assertions
# make test-drop-rules
#                 take out each safety rule of early-drop, and see a test fail (RULES=...)
# make bench      compare with pgoutput, wal2json and Debezium (BENCH_ARGS=...)
# make install    add it to a real installation (DESTDIR=...); `make uninstall` undoes it
# make package    Debian packages of the plugin and the command, in target/packages
# make licences   check the dependencies' licences, with cargo-deny
# make fuzz       fuzz the parsers, with cargo-fuzz (FUZZ_SECONDS=45 each, FUZZ_TARGETS=...)
#
# make wal2json-clients
#                 read the wal2json formats with three real clients, from npm and Debian
# make build-command, install-command, uninstall-command
#                 the command alone, which needs no server (PREFIX=/usr/local)
#
# PG_CONFIG=...        chooses the PostgreSQL installation
# WALFEED_LIBRARY=...  uses a plugin that is already built, and
# WALFEED_COMMAND=...  a command; with both, cargo is not needed:
#                      make e2e WALFEED_LIBRARY=walfeed.so PYTEST_ARGS='-k toast'

PG_CONFIG ?= pg_config
PREFIX ?= /usr/local
PYTEST_ARGS ?= -n 2
STRESS_SECONDS ?= 1800
SEED ?= 1
SWEEP_SCALE ?= 4
HISTORIES ?= 100
export PG_CONFIG

# These are expanded late, in recipes, because set-up may have yet to install pg_config.
MAJOR = $(shell $(PG_CONFIG) --version | grep -oE '[0-9]+' | head -1)
IS_DEBIAN = $(filter /usr/lib/postgresql/%,$(shell $(PG_CONFIG) --bindir))
CARGO = CPATH=$(CURDIR)/scripts/include PGRX_PG_CONFIG_PATH=$(shell command -v $(PG_CONFIG)) cargo
# All versions share one folder, and so their dependencies. Each one's library is copied aside.
CARGO_FLAGS = --features pg$(MAJOR) --target-dir target
keep_library = @install -D target/$(1)/libwalfeed.so target/pg$(MAJOR)/$(1)/libwalfeed.so
library = $(abspath $(or $(WALFEED_LIBRARY),target/pg$(MAJOR)/$(1)/libwalfeed.so))
unless_prebuilt = $(if $(WALFEED_LIBRARY),,$(1))
SOURCES = Cargo.toml Cargo.lock build.rs src crates/core

# One build of the command serves every server version.
COMMAND_FLAGS = -p walfeed-cli --target-dir target
# Every crate that needs no server.
CRATES_FLAGS = --workspace --exclude walfeed --target-dir target
command = $(abspath $(or $(WALFEED_COMMAND),target/$(1)/walfeed))
unless_command_prebuilt = $(if $(WALFEED_COMMAND),,$(1))
# A lint links nothing, so librdkafka need not be compiled for it.
NO_LIBRDKAFKA = --config "target.$$(rustc --print host-tuple).rdkafka.rustc-link-lib=[]"
COMMAND_SOURCES = Cargo.toml Cargo.lock crates sql

.PHONY: build build-plugin build-dev build-command build-command-dev demo \
	test test-all test-peers test-plugin test-once test-version lint lint-plugin lint-command lint-fuzz lint-python \
	unit unit-core unit-plugin unit-command regress e2e wal2json-clients bench plugin-if-stale command-if-stale \
	stress test-limits test-valgrind test-discard-caches test-asserts test-drop-rules \
	install install-command uninstall uninstall-command clean \
	setup-build setup-command setup-server setup-python setup-package
.NOTPARALLEL:

build: build-plugin build-command

build-plugin: setup-build
	$(CARGO) build --release $(CARGO_FLAGS)
	$(call keep_library,release)

# Quick to compile, and with overflow checks.
build-dev: setup-build
	$(CARGO) build $(CARGO_FLAGS)
	$(call keep_library,debug)

build-command: setup-command
	cargo build --release $(COMMAND_FLAGS)
	@touch target/release/walfeed

build-command-dev: setup-command
	cargo build $(COMMAND_FLAGS)

demo: setup-server $(call unless_prebuilt,build-dev)
	@WALFEED_LIBRARY=$(call library,debug) python3 -m scripts.demo

test: test-once test-version

# What does not depend on the server's version, and what does.
test-once: lint-command lint-fuzz lint-python unit-core unit-command
test-version: setup-server lint-plugin unit-plugin regress e2e

test-all:
	scripts/test-versions.sh 14 15 16 17 18 --plugin-only 14.12 18.4

# Of the command's tests, only those that meet the server's order of callbacks. Then the other
# tests that an older major version has to skip.
test-plugin: setup-server lint-plugin unit-plugin regress
	$(MAKE) --no-print-directory e2e PYTEST_ARGS="$(PYTEST_ARGS) tests/plugin tests/extension \
		--ignore=tests/extension/health tests/packaging/test_install.py \
		tests/command/tail/test_tail_pending.py"
	$(MAKE) --no-print-directory e2e PYTEST_ARGS="$(PYTEST_ARGS) -m since tests/command \
		tests/docs tests/extension/health"

lint: lint-plugin lint-command lint-fuzz lint-python

lint-plugin: setup-build
	@scripts/setup.sh clippy
	cargo fmt -p walfeed --check
	$(CARGO) clippy --all-targets $(CARGO_FLAGS) -- -D warnings

lint-command: setup-command
	@scripts/setup.sh clippy
	cargo fmt --all --check
	cargo clippy --all-targets $(CRATES_FLAGS) $(NO_LIBRDKAFKA) -- -D warnings

# Nothing is linked, so libFuzzer need not be compiled.
lint-fuzz: setup-command
	@scripts/setup.sh clippy
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	CUSTOM_LIBFUZZER_PATH=$(CURDIR)/fuzz/libunused.a \
		cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target $(NO_LIBRDKAFKA) \
		-- -D warnings

lint-python: setup-python
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy

unit: unit-core unit-plugin unit-command

# Needs nothing of PostgreSQL, not even libpq.
unit-core:
	cargo test -p walfeed-core --target-dir target
	@if cargo +nightly miri --version >/dev/null 2>&1; then \
		cargo +nightly miri test -p walfeed-core --target-dir target; \
	else echo "Miri is not installed, so walfeed-core was not run under it."; fi

unit-command: setup-command
	cargo test $(CRATES_FLAGS) --exclude walfeed-core

unit-plugin: setup-build
	$(CARGO) test --lib $(CARGO_FLAGS)

regress: setup-server $(call unless_prebuilt,build-dev)
	WALFEED_LIBRARY=$(call library,debug) python3 -m scripts.regress $(REGRESS)

e2e: setup-server setup-python $(call unless_prebuilt,build-dev) \
	$(call unless_command_prebuilt,build-command-dev)
	@scripts/setup.sh clients peers service $(if $(IS_DEBIAN),extensions)
	@scripts/peers/fetch.sh kafka >/dev/null
	@scripts/node-modules.sh >/dev/null
	@scripts/go-example.sh >/dev/null
	$(call unless_prebuilt,@[ ! -e .git ] || scripts/build-release.sh >/dev/null)
	WALFEED_LIBRARY=$(call library,debug) WALFEED_COMMAND=$(call command,debug) \
		.venv/bin/pytest -q $(PYTEST_ARGS)

test-peers:
	@scripts/setup.sh peers
	@for profile in debezium-postgres debezium-jdbc flink; do \
		scripts/peers/fetch.sh $$profile >/dev/null || exit; done
	$(MAKE) --no-print-directory e2e PYTEST_ARGS="$(PYTEST_ARGS) tests/peers"

wal2json-clients: setup-server setup-python $(call unless_prebuilt,build-dev)
	@scripts/setup.sh wal2json wal2json-clients
	install -D -m 644 -t target/npm tests/plugin/wal2json/clients/package.json
	npm install --prefix target/npm --ignore-scripts --no-audit --no-fund
	WALFEED_LIBRARY=$(call library,debug) NODE_PATH=$(CURDIR)/target/npm/node_modules \
		.venv/bin/pytest -q tests/plugin/wal2json/clients/check_clients.py

stress: setup-server setup-python $(call unless_prebuilt,build-plugin)
	WALFEED_LIBRARY=$(call library,release) WALFEED_STRESS_SECONDS=$(STRESS_SECONDS) \
		WALFEED_STRESS_SEED=$(SEED) .venv/bin/pytest -qs --timeout=0 tests/plugin/faults/test_stress.py
	WALFEED_LIBRARY=$(call library,release) WALFEED_SEED=$(SEED) WALFEED_SWEEP_SCALE=$(SWEEP_SCALE) \
		.venv/bin/pytest -q -n 2 --timeout=0 tests/plugin/sweep
	WALFEED_LIBRARY=$(call library,release) WALFEED_SEED=$(SEED) WALFEED_SEEDS=$(HISTORIES) \
		.venv/bin/pytest -q -n 2 tests/plugin/early_drop/test_differential.py

test-limits: setup-server setup-python $(call unless_prebuilt,build-plugin)
	WALFEED_LIBRARY=$(call library,release) .venv/bin/pytest -q tests/plugin/faults/heavy_limits.py

# Needs valgrind.
test-valgrind: setup-server $(call unless_prebuilt,build-plugin)
	WALFEED_LIBRARY=$(call library,release) python3 -m scripts.checked_regress valgrind

# These two build their server once, from the source package that apt has.
test-discard-caches: setup-python $(call unless_prebuilt,build-dev)
	asserting=$$(scripts/assert-postgres.sh $(MAJOR)) && \
	PG_CONFIG=$$asserting WALFEED_LIBRARY=$(call library,debug) \
		.venv/bin/python -m scripts.checked_regress with-sweep

test-asserts: test-discard-caches
	$(MAKE) --no-print-directory e2e PG_CONFIG=$$(scripts/assert-postgres.sh $(MAJOR)) \
		WALFEED_LIBRARY=$(call library,debug)

test-drop-rules: setup-server setup-python setup-build
	.venv/bin/python -m scripts.drop_rules $(RULES)

bench: setup-server setup-python $(call unless_prebuilt,build-plugin) \
	$(call unless_command_prebuilt,build-command)
	@scripts/setup.sh clients peers $(if $(IS_DEBIAN),wal2json)
	WALFEED_LIBRARY=$(call library,release) WALFEED_COMMAND=$(call command,release) \
		.venv/bin/python -m bench $(BENCH_ARGS)

# Under sudo there is usually no cargo on PATH, so a fresh build is left alone.
# The arguments are the built file, its sources and the target that builds it.
define build_if_stale
	@if [ ! -f $(1) ] || [ -n "$$(find $(2) -newer $(1))" ]; then \
		command -v cargo >/dev/null || { \
			echo "The build is missing or stale: run make $(3) first, without sudo." >&2; exit 1; }; \
		$(MAKE) --no-print-directory $(3); \
	fi
endef

plugin-if-stale:
	$(call build_if_stale,$(call library,release),$(SOURCES),build-plugin)

command-if-stale:
	$(call build_if_stale,$(call command,release),$(COMMAND_SOURCES),build-command)

install: $(call unless_prebuilt,plugin-if-stale) $(call unless_command_prebuilt,command-if-stale)
	@DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' \
		scripts/install.sh install $(call library,release) $(call command,release)

install-command: $(call unless_command_prebuilt,command-if-stale)
	@install -vD -m 755 $(call command,release) '$(DESTDIR)$(PREFIX)/bin/walfeed'

uninstall:
	@DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' scripts/install.sh uninstall

uninstall-command:
	@rm -fv '$(DESTDIR)$(PREFIX)/bin/walfeed'

.PHONY: all package package-plugin package-command licences fuzz

# The name by which PGXN's client builds.
all: build

package: package-plugin package-command

package-plugin: setup-package $(call unless_prebuilt,plugin-if-stale) \
	$(call unless_command_prebuilt,command-if-stale)
	@packaging/deb.sh plugin '$(or $(PACKAGE_DIR),target/packages)'

package-command: setup-package $(call unless_command_prebuilt,command-if-stale)
	@packaging/deb.sh command '$(or $(PACKAGE_DIR),target/packages)'

licences:
	cargo deny --workspace --locked check licenses sources

fuzz:
	fuzz/run.sh $(or $(FUZZ_SECONDS),45) $(FUZZ_TARGETS)

clean:
	rm -rf target .venv .mypy_cache .pytest_cache .ruff_cache regress/results regress/regression.*
	find . -name __pycache__ -prune -exec rm -r {} +

setup-build:
	@scripts/setup.sh build

setup-command:
	@scripts/setup.sh command

setup-server:
	@scripts/setup.sh server

setup-python:
	@scripts/setup.sh python

setup-package:
	@scripts/setup.sh package
