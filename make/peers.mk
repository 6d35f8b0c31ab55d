RESULTS ?= $(or $(CARGO_TARGET_DIR),target)
ARGS ?= --json $(RESULTS)/peers.json --markdown $(RESULTS)/peers.md --plot $(RESULTS)/peers.svg

.PHONY: bench-peers

bench-peers: $(ORACLES)/.ready ## Compare with TransferQueue, Mooncake Store and Ray (ARGS=--help)
	UV_NATIVE_TLS=1 $(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python matplotlib
	$(MAKE) python-extension PROFILE=release
	PYTHONPATH=$(CURDIR)/benches:$(CURDIR)/python python/tests/isolated \
		$(VENV)/bin/python -m peers --peers $(ORACLES) $(ARGS)
