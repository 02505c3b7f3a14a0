# The programs that scripts/setup installs when they are not on PATH.
TO_RUN = redis-server etcd protoc
TO_TEST = redis-cli etcdctl zkServer java-with-curator python-with-redis
TO_LINT = shellcheck

export PATH := $(PATH):$(CURDIR)/.tools/bin
LOADTEST = target/release/loadtest

.PHONY: demo test setup build lint

demo: build
	$(LOADTEST) demo

# Tests mostly wait on servers, so more of them run at once than there are cores.
test: setup build
	cargo test --workspace --locked -- --test-threads=8

setup:
	@scripts/setup $(TO_RUN) $(TO_TEST)

build:
	@scripts/setup $(TO_RUN)
	cargo build --release --locked

lint:
	@scripts/setup protoc $(TO_LINT)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	for feature in memory redis redlock etcd zookeeper; do \
		cargo clippy -p baton-lock --no-default-features --features $$feature --locked -- -D warnings || exit; \
	done
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --lib --locked
	shellcheck $$(git grep -lE '^(#!.*(/sh|bash)$$|# shellcheck shell=)')
