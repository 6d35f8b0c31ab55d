.PHONY: bench-queue

bench: bench-queue

bench-queue: ## Measure takes, the controller's memory, checkpoints and the journal (needs 5 GiB of memory)
	$(CARGO) bench --locked --bench queue
