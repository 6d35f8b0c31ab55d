ENGINES ?= $(or $(CARGO_TARGET_DIR),target)/engines
ENGINE_TESTS := python/tests/compat/engines
ENGINE_PATH = PYTHONPATH=$(CURDIR)/python:$(abspath $(ENGINES)) HF_HOME=$(abspath $(ENGINES))/models
# The engines get no network, so the model is fetched beforehand.
WITH_ENGINES = $(ENGINE_PATH) ENGINES_FOLDER=$(ENGINES) ORACLES_FOLDER=$(ORACLES) HF_HUB_OFFLINE=1 \
	LMCACHE_TRACK_USAGE=false python/tests/isolated $(VENV)/bin/python

.PHONY: test-engines bench-lmcache bench-first-token

$(ENGINES)/.ready: $(ENGINE_TESTS)/requirements.txt | $(VENV)/.ready
	rm -rf $(ENGINES)
	$(INSTALL_ORACLE) --target $(ENGINES) --requirements $<
	$(ENGINE_PATH) $(VENV)/bin/python $(ENGINES)/bin/hf download --quiet distilbert/distilgpt2 \
		config.json tokenizer.json tokenizer_config.json vocab.json merges.txt model.safetensors
	touch $@

test-engines: $(ENGINES)/.ready $(ORACLES)/.ready python-extension ## Run LMCache's and SGLang's connectors, and the KV-cache example (K=pattern)
	$(WITH_ENGINES) -m pytest $(ENGINE_TESTS) $(if $(K),-k '$(K)')

bench-lmcache: $(ENGINES)/.ready ## Compare the LMCache plug-in with its Redis adapter (needs redis-server)
	$(MAKE) python-extension PROFILE=release
	LMCACHE_LOG_LEVEL=WARNING $(WITH_ENGINES) benches/lmcache_l2.py

bench-first-token: $(ENGINES)/.ready ## Time a model's first token with and without a cached prompt
	$(MAKE) python-extension PROFILE=release
	$(WITH_ENGINES) examples/kv_cache.py --transport shm
	$(WITH_ENGINES) examples/kv_cache.py --transport zmq
