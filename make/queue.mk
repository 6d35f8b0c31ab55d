.PHONY: bench-queue

bench: bench-queue

bench-queue: ## Measure takes, the controller's memory and checkpoints (needs 5 GiB of memory)
	$(CARGO) bench --locked --bench queue
