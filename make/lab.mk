.PHONY: test-opensearch

test-opensearch: ## Test the history on a real OpenSearch (needs micromamba, nginx, openssl and curl)
	$(CARGO) test --locked -p tensorferry-history --test contract --no-run
	crates/history/tests/with-opensearch \
		$(CARGO) test --locked -p tensorferry-history --test contract -- --ignored
