.PHONY: test-lab test-opensearch bench-locust lab-pictures

test-lab: .venv-uvicorn/bin/uvicorn ## Test `load` against nginx and uvicorn, and the reports in Chromium (needs nginx, Chromium and openssl)
	PATH="$$PATH:/usr/sbin" $(CARGO) test --locked --workspace --test system -- --ignored lab::

test-opensearch: ## Test the history on a real OpenSearch (needs micromamba, nginx, openssl and curl)
	$(CARGO) test --locked --workspace --test contract --no-run
	lab/history/tests/with-opensearch \
		$(CARGO) test --locked --workspace --test contract -- --ignored

bench-locust: build .venv-locust/bin/locust ## Compare `load` with Locust, against nginx
	.venv-locust/bin/python benches/load_against_locust.py $(TENSORFERRY)

lab-pictures: build .venv-uvicorn/bin/uvicorn ## Make the pictures of docs/lab.md anew (needs Chromium, iproute2 and nftables)
	tests/system/chaos/hosts lab/pictures $(TENSORFERRY)

.venv-locust/bin/locust:
	python3 -m venv .venv-locust
	.venv-locust/bin/pip install --quiet locust==2.48.0

.venv-uvicorn/bin/uvicorn:
	python3 -m venv .venv-uvicorn
	.venv-uvicorn/bin/pip install --quiet uvicorn==0.58.0
