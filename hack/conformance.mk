suites := $(CURDIR)/bin/conformance

# The suites need a few modules that Joiner does not, so they are built with a copy of go.mod. Core's go.mod and
# go.sum pin those, and all else comes from the build cache. Two specs would serve metrics on :8080 of every interface.
.PHONY: conformance-suites
conformance-suites:
	mkdir -p '$(suites)'
	go mod download sigs.k8s.io/karpenter
	cp go.mod '$(suites)/go.mod'
	core=$$(go list -m -f '{{.Dir}}' sigs.k8s.io/karpenter) && \
		sort -u go.sum "$$core/go.sum" >'$(suites)/go.sum' && \
		cp -f "$$core/test/suites/regression/testdata/kube-scheduler-config.yaml" '$(suites)/'
	go test -c -vet=off -o '$(suites)/' -mod=mod -modfile='$(suites)/go.mod' \
		-ldflags '-X sigs.k8s.io/controller-runtime/pkg/metrics/server.DefaultBindAddress=0' \
		sigs.k8s.io/karpenter/test/suites/regression sigs.k8s.io/karpenter/test/suites/disruption

# The program runs without "go test", which would print a line of its own after the count.
.PHONY: conformance
conformance: export FOCUS := $(value FOCUS)
conformance: build conformance-suites $(helm) ## Run Karpenter core's own suites; MODE=pools, SANDBOXES=9, FOCUS=regexp
	go test -c -o '$(suites)/' ./test/conformance
	cd test/conformance && '$(suites)/conformance.test' -test.run '^TestConformance$$' -suites '$(suites)' -output '$(suites)/logs' -focus "$$FOCUS" \
		$(if $(MODE),-mode '$(MODE)') $(if $(SANDBOXES),-sandboxes '$(SANDBOXES)')
