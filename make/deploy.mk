.PHONY: two-nodes test-deploy test-kubernetes

KUBERNETES := $(abspath $(or $(CARGO_TARGET_DIR),target))/kubernetes

two-nodes: build ## Walk through up, bench, status and down, with two ssh hosts on this machine
	deploy/two-hosts deploy/walk-through $(TENSORFERRY)

test-deploy: ## Test up over real sshd servers, and units with systemd-analyze
	$(CARGO) test --locked --workspace --test system deploy:: -- --ignored

test-kubernetes: $(KUBERNETES)/bin/kube-apiserver ## Test the manifests on a real control plane
	$(CARGO) build --locked --bin tensorferry
	PATH="$(KUBERNETES)/bin:$$PATH" tests/kubernetes/run $(or $(CARGO_TARGET_DIR),target)/debug/tensorferry

$(KUBERNETES)/bin/kube-apiserver:
	micromamba create -q -y -p $(KUBERNETES) -c conda-forge kubernetes-server kubernetes-client etcd
