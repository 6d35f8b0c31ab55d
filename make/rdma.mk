.PHONY: test-rdma lint-rdma

test-rdma: ## Test RDMA on a real device, or else between two guests (K=pattern picks cases)
	CARGO=$(CARGO) python3 tests/rdma/run.py $(if $(K),-k $(K))

lint-rdma:
	$(CARGO) clippy --locked --workspace --all-targets --features tensorferry-transport/rdma -- -D warnings
