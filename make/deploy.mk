.PHONY: two-nodes test-deploy test-upgrade test-kubernetes

KUBERNETES := $(abspath $(or $(CARGO_TARGET_DIR),target))/kubernetes
FIRST_RELEASE := $(abspath $(or $(CARGO_TARGET_DIR),target))/first-release

two-nodes: build ## Start, change under load, upgrade and stop a cluster, with two ssh hosts on this machine
	deploy/two-hosts deploy/walk-through $(TENSORFERRY)

test-deploy: ## Test up over real sshd servers, and units with systemd-analyze
	$(CARGO) test --locked --workspace --test system deploy:: -- --ignored --skip the_first_release

test-upgrade: $(FIRST_RELEASE)/tensorferry ## Upgrade a running cluster of the first release (needs git's history)
	FIRST_RELEASE=$< $(CARGO) test --locked --workspace --test system the_first_release_is_upgraded -- --ignored

$(FIRST_RELEASE)/tensorferry:
	mkdir -p $(@D)
	git archive e3188d5 | tar -x -C $(@D)
	cd $(@D) && $(CARGO) build --locked --bin tensorferry --target-dir target
	mv $(@D)/target/debug/tensorferry $@

test-kubernetes: $(KUBERNETES)/bin/kube-apiserver ## Test the manifests on a real control plane
	$(CARGO) build --locked --bin tensorferry
	PATH="$(KUBERNETES)/bin:$$PATH" tests/kubernetes/run $(or $(CARGO_TARGET_DIR),target)/debug/tensorferry

$(KUBERNETES)/bin/kube-apiserver:
	micromamba create -q -y -p $(KUBERNETES) -c conda-forge kubernetes-server kubernetes-client etcd
