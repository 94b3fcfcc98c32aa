export PATH := $(HOME)/.cargo/bin:$(PATH)

.PHONY: build deb demo test lint

build:
	@scripts/setup.sh
	cargo build --release --locked

deb: build
	@scripts/setup.sh deb
	packaging/deb.sh target/release/braid target/debian

demo: build
	target/release/braid demo

test:
	@scripts/setup.sh test
	@# Most end-to-end tests wait for timers, so they get one thread more than there are CPUs.
	RUST_TEST_THREADS=$$(($$(nproc) + 1)) cargo test --locked --workspace --tests

lint:
	@scripts/setup.sh test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck scripts/*.sh bench/*.sh packaging/*.sh .ci/run
