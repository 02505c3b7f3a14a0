# The programs that scripts/setup installs when they are not on PATH.
TO_RUN = redis-server etcd protoc
TO_TEST = redis-cli etcdctl zkServer java-with-curator python-with-redis
TO_LINT = shellcheck promtool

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
	cd deploy/prometheus && promtool check config prometheus.yml && promtool test rules alerts.test.yml

.PHONY: dist

DIST = baton-$(shell target/release/loadtest --version | cut -d' ' -f2)-$(shell uname -sm | tr 'A-Z ' 'a-z-')

# Programs look for servers in .tools/bin above themselves, so scripts/setup works in the archive.
dist: build
	rm -rf dist/$(DIST)
	mkdir -p dist/$(DIST)/bin dist/$(DIST)/scripts
	install -s $(addprefix target/release/,seckill scheduler loadtest lockctl) dist/$(DIST)/bin
	cp scripts/setup dist/$(DIST)/scripts
	cp -R *.md LICENSE-* docs dist/$(DIST)
	tar -C dist -czf dist/$(DIST).tar.gz $(DIST)
	rm -r dist/$(DIST)

.PHONY: soak check-lessons

# Every workload and back end under all faults. Choose with, say, SEEDS=13 FIRST_SEED=500 AT_ONCE=2.
soak: setup build
	scripts/soak "$(FIRST_SEED)" "$(SEEDS)" "$(AT_ONCE)"

# Each lesson must show both its failure and its fix.
check-lessons: setup build
	for n in 1 2 3 4 5 6 7 8 9 10 11; do $(LOADTEST) lesson $$n </dev/null || exit; done

.PHONY: workshop exercise solution check-exercises

# Everything that a day without a network needs.
workshop: setup build
	@scripts/setup wrk
	cargo build --examples --locked

exercise solution:
	@case "$(N)" in [1-6]) ;; *) echo "Choose one: make $@ N=1, up to N=6" >&2; exit 2 ;; esac
	@scripts/setup $(TO_RUN)
	@cargo run --quiet --locked --example $@-$(N)

# Each exercise must be judged wrong as shipped (exit code 1), and its solution right.
check-exercises: workshop
	for n in 1 2 3 4 5 6; do \
		target/debug/examples/solution-$$n || exit; \
		target/debug/examples/exercise-$$n; [ $$? -eq 1 ] || exit; \
	done
