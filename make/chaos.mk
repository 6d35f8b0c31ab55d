.PHONY: chaos simulate

FAULTS ?= 200
BLACKOUTS ?= 50

chaos: ## Kill, stop, cut off and drain nodes under a verifying workload, and then kill all at once (FAULTS=200, BLACKOUTS=50, SEED=random)
	CHAOS_FAULTS=$(FAULTS) CHAOS_BLACKOUTS=$(BLACKOUTS) CHAOS_SEED=$(SEED) \
	  $(CARGO) test --locked --workspace --test system \
	  --config 'target."cfg(unix)".runner = "$(CURDIR)/tests/system/chaos/hosts"' \
	  chaos:: -- --ignored --nocapture --test-threads 1

SEEDS ?= 0..300

simulate: ## Run the simulation for more seeds than `make test` does (SEEDS=0..300, or one seed)
	SIMULATION_SEEDS=$(SEEDS) $(CARGO) test --locked --workspace --lib simulation::nothing
