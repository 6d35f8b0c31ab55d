.PHONY: test-inspect bench-metrics

test-inspect: ## Test `top`, the metrics and the page (needs tmux, prometheus, chromium, chromium-driver and curl)
	$(CARGO) test --locked --workspace --test system -- --ignored inspect::

bench: bench-metrics

bench-metrics: ## Measure what a scrape each second costs small calls
	$(CARGO) bench --locked --bench metrics
