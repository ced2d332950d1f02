# `make demo` and `make test` work on a fresh Debian or Ubuntu machine: they install what is missing.

# rustup may install cargo here in the middle of a run. Only a shell other than sh makes old versions of make see it.
export PATH := $(HOME)/.cargo/bin:$(PATH)
SHELL := bash

TARGET := $(or $(CARGO_TARGET_DIR),target)
RACEWATCH := $(TARGET)/release/racewatch

.PHONY: build build-deps deps demo test test-kernels fuzz lint bench
.NOTPARALLEL:

build: build-deps
	cargo build --release

build-deps:
	@deploy/install-deps.sh build

deps:
	@deploy/install-deps.sh test

demo: build
	@deploy/demo.sh "$(RACEWATCH)"

# The tests' packages are fetched while the tests are built.
test: build-deps
	deploy/install-deps.sh test & cargo test --workspace --no-run && wait $$!
	cargo test --workspace
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=deploy/as-root.sh \
		cargo test --workspace --test live --test daemon --test hive --test expose -- --ignored --test-threads=1

# Boots Debian's 6.1 and 6.12 under QEMU.
test-kernels: build
	@deploy/install-deps.sh kernels
	tests/kernels/run.sh "$(RACEWATCH)" "$(TARGET)/kernels"

# A minute for each parser, or otherwise: make fuzz ARGS="600 dwarf go"
fuzz: deps
	tests/fuzz/run.sh $(or $(ARGS),60)

lint: deps check-deploy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features -- -D warnings
	mypy --strict --cache-dir=/dev/null bench deploy

# Every figure, or some: make bench ARGS="detection 'race_*' --seconds 10"
bench: build
	@deploy/install-deps.sh bench
	python3 -m bench $(or $(ARGS),all) --binary "$(RACEWATCH)"

include deploy/packages.mk
