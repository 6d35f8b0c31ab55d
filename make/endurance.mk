.PHONY: bench-clients soak

bench: bench-clients

bench-clients: ## Connect 8,192 clients that all write (needs 18,000 descriptors and 12,000 threads)
	$(CARGO) bench --locked --bench endurance -- clients

soak: ## Run a mixed load for SOAK_MINUTES (20), and fail if memory, descriptors or mappings grow
	$(CARGO) bench --locked --bench endurance -- soak
