# End-to-end tests mostly wait for a cluster, so more run at once than there are cores.
TEST_THREADS ?= 4
export RUSTUP_TOOLCHAIN ?= $(shell .ci/toolchain)

OS := $(shell uname -s | tr A-Z a-z)
ARCH := $(shell uname -m | sed -e s/x86_64/amd64/ -e s/aarch64/arm64/)
# For the last crate only, so that no dependency is built again and no other Rust target is needed. macOS has no static link.
STATIC := $(if $(filter linux,$(OS)),-C target-feature=+crt-static -C link-arg=packaging/name-service.c)

.PHONY: demo binary dist test lint generate simulate soak operators operator-tasks bench

demo:
	cargo build --locked --workspace
	cargo run --locked --quiet --bin berth-e2e -- demo $(if $(STAY),--stay)

binary:
	cargo rustc --locked --release --package berth --bin berth -- $(STATIC)

# The files of a release, for this machine's architecture. With REGISTRY, the chart names the image REGISTRY/berth.
dist: binary
	rm -rf dist
	packaging/pack dist "$(OS)-$(ARCH)=$(or $(CARGO_TARGET_DIR),target)/release/berth"

# The tests get a `berth` that is linked as a release is. Cargo cannot tell how the last one was, hence the touch.
test:
	touch crates/berth/src/main.rs
	RUSTC_WRAPPER="$(CURDIR)/packaging/rustc-wrapper" BERTH_RUSTFLAGS="$(STATIC)" \
		cargo test --locked --workspace --no-fail-fast $(TESTS) -- --test-threads $(TEST_THREADS)

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings

# Rewrites the chart's CRDs, their links in config/crds, and the fixtures of the command line.
generate:
	BERTH_UPDATE=1 cargo test --locked --workspace --lib --test cli -- version_1 documented_form committed_crds

# The long mode of the scheduler's simulation.
simulate:
	BERTH_SEEDS=$(or $(SEEDS),0..20000) cargo test --locked --release --package berth-quota simulation

# The long mode of the fault suite.
soak:
	BERTH_SOAK_MINUTES=$(or $(MINUTES),20) BERTH_SEEDS=$(or $(SEEDS),0..10) BERTH_SCENARIOS=$(SCENARIOS) \
		cargo test --locked --workspace --test e2e --test cli -- faults::no_fault --nocapture

# Each kind of job beside its real operator, on simulated nodes. It needs Go.
operators operator-tasks: export BERTH_OPERATORS ?= $(or $(BERTH_CACHE_DIR),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth)/operators-3
operators:
	e2e/operators/fetch "$$BERTH_OPERATORS" jobset kuberay lws mpi trainer training
	cargo test --locked --workspace --test e2e --test cli -- --ignored --test-threads 1 operators::simulated:: faults::operators::

# Distributed tasks with their operators, in real pods. It also needs root, micromamba and wget.
operator-tasks:
	e2e/operators/fetch "$$BERTH_OPERATORS" kuberay-1.5 training
	e2e/operators/fetch-python "$$BERTH_OPERATORS"
	CI=true cargo test --locked --workspace --test e2e --test cli -- --ignored --test-threads 1 operators::tasks::

# BENCH takes scenarios and flags, such as BENCH="drain --runs 1".
bench: binary
	$(if $(BENCH),,cargo bench --locked --package berth-quota --bench scheduler --bench growth --bench placement)
	cargo run --locked --release --quiet --package berth-e2e -- bench $(BENCH)
