VENV ?= .venv
ORACLES ?= $(or $(CARGO_TARGET_DIR),target)/oracles
# The environment has torch, Ray and the rest of what the originals need.
INSTALL_ORACLE = UV_NATIVE_TLS=1 $(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python --no-deps

.PHONY: test-differential

$(ORACLES)/.ready: make/compat.mk | $(VENV)/.ready
	$(INSTALL_ORACLE) --target $(ORACLES) TransferQueue==0.1.11 msgspec prometheus_client psutil pyzmq \
		mooncake-transfer-engine-non-cuda==0.3.13.post1
	$(INSTALL_ORACLE) --target $(ORACLES)/tensordict-0.10.0 tensordict==0.10.0
	touch $@

test-differential: $(ORACLES)/.ready python-extension ## Compare the drop-ins with TransferQueue and Mooncake
	ORACLES_FOLDER=$(ORACLES) PYTHONPATH=python $(VENV)/bin/python -m pytest python/tests/compat/differential
