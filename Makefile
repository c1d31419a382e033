# End-to-end tests mostly wait for a cluster, so more run at once than there are cores.
TEST_THREADS ?= 4

.PHONY: demo test lint generate simulate bench

demo:
	cargo build --locked --workspace
	cargo run --locked --quiet --bin berth-e2e -- demo $(if $(STAY),--stay)

test:
	cargo test --locked --workspace --no-fail-fast -- --test-threads $(TEST_THREADS)

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings

# Rewrites the CRDs in config/ and in the chart.
generate:
	BERTH_UPDATE=1 cargo test --locked --workspace --test cli

# The long mode of the scheduler's simulation.
SEEDS ?= 0..20000
simulate:
	BERTH_SEEDS=$(SEEDS) cargo test --locked --release --package berth-quota simulation

# BENCH takes scenarios and flags, such as BENCH="drain --runs 1".
bench:
	cargo build --locked --release --workspace
	$(if $(BENCH),,cargo bench --locked --package berth-quota --bench scheduler)
	cargo run --locked --release --quiet --bin berth-e2e -- bench $(BENCH)
