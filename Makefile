# make            build the plugin, optimised
# make demo       show it at work on a scratch server
# make test       lint, unit, regress and e2e, each also a target of its own
# make test-all   the same on PostgreSQL 14 to 18
# make bench      compare with pgoutput and wal2json (BENCH_ARGS=...)
# make install    add it to a real installation (DESTDIR=...); `make uninstall` undoes it
#
# PG_CONFIG=...        chooses the PostgreSQL installation
# WALFEED_LIBRARY=...  uses a plugin that is already built, so cargo is not needed:
#                      make e2e WALFEED_LIBRARY=walfeed.so PYTEST_ARGS='-k toast'

PG_CONFIG ?= pg_config
PYTEST_ARGS ?= -n 2
export PG_CONFIG

# These are expanded late, in recipes, because set-up may have yet to install pg_config.
MAJOR = $(shell $(PG_CONFIG) --version | grep -oE '[0-9]+' | head -1)
IS_CONDA = $(wildcard $(shell $(PG_CONFIG) --bindir)/../conda-meta)
CARGO = $(if $(IS_CONDA),CPATH=$(CURDIR)/scripts/include) \
	PGRX_PG_CONFIG_PATH=$(shell command -v $(PG_CONFIG)) cargo
CARGO_FLAGS = --features pg$(MAJOR) --target-dir target/pg$(MAJOR)
library = $(abspath $(or $(WALFEED_LIBRARY),target/pg$(MAJOR)/$(1)/libwalfeed.so))
unless_prebuilt = $(if $(WALFEED_LIBRARY),,$(1))
SOURCES = Cargo.toml Cargo.lock $(wildcard build.rs) src

.PHONY: build build-dev demo test test-all lint lint-rust lint-python unit regress e2e bench \
	build-if-stale install uninstall clean setup-build setup-server setup-python
.NOTPARALLEL:

build: setup-build
	$(CARGO) build --release $(CARGO_FLAGS)
	@touch target/pg$(MAJOR)/release/libwalfeed.so

# Quick to compile, and with overflow checks.
build-dev: setup-build
	$(CARGO) build $(CARGO_FLAGS)

demo: setup-server $(call unless_prebuilt,build-dev)
	@WALFEED_LIBRARY=$(call library,debug) python3 -m scripts.demo

test: setup-server lint unit regress e2e

test-all:
	scripts/test-versions.sh 14 15 16 17 18

lint: lint-rust lint-python

lint-rust: setup-build
	@scripts/setup.sh clippy
	cargo fmt --all --check
	$(CARGO) clippy --all-targets $(CARGO_FLAGS) -- -D warnings

lint-python: setup-python
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy

unit: setup-build
	$(CARGO) test --lib $(CARGO_FLAGS)

regress: setup-server $(call unless_prebuilt,build-dev)
	WALFEED_LIBRARY=$(call library,debug) python3 -m scripts.regress $(REGRESS)

e2e: setup-server setup-python $(call unless_prebuilt,build-dev)
	WALFEED_LIBRARY=$(call library,debug) .venv/bin/pytest -q $(PYTEST_ARGS)

bench: setup-server setup-python $(call unless_prebuilt,build)
	@scripts/setup.sh wal2json
	WALFEED_LIBRARY=$(call library,release) .venv/bin/python -m bench $(BENCH_ARGS)

# Under sudo there is usually no cargo on PATH, so a fresh build is left alone.
build-if-stale:
	@if [ ! -f $(call library,release) ] || \
	    [ -n "$$(find $(SOURCES) -newer $(call library,release))" ]; then \
		command -v cargo >/dev/null || \
			{ echo "The build is missing or stale: run make first, without sudo." >&2; exit 1; }; \
		$(MAKE) --no-print-directory build; \
	fi

install: $(call unless_prebuilt,build-if-stale)
	@DESTDIR='$(DESTDIR)' scripts/install.sh install $(call library,release)

uninstall:
	@DESTDIR='$(DESTDIR)' scripts/install.sh uninstall

clean:
	rm -rf target .venv .mypy_cache .pytest_cache .ruff_cache regress/results regress/regression.*
	find . -name __pycache__ -prune -exec rm -r {} +

setup-build:
	@scripts/setup.sh build

setup-server:
	@scripts/setup.sh server

setup-python:
	@scripts/setup.sh python
