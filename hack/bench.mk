SCENARIOS ?= 1,30,300,limits,types
bench_flags = -scenarios='$(SCENARIOS)' $(if $(REPEATS),-repeats='$(REPEATS)') $(if $(MODE),-mode='$(MODE)') \
	$(if $(PROFILES),-profiles='$(abspath $(PROFILES))') $(if $(SKUS),-skus='$(abspath $(SKUS))') $(if $(PRICES),-prices='$(abspath $(PRICES))')

.PHONY: bench-build
bench-build: build
	go build -o bin/bench/ sigs.k8s.io/karpenter/kwok
	go test -c -o bin/bench/ ./test/bench ./pkg/internal/dev/scale

# The kwok provider listens on every interface, so the race gets a network namespace with loopback alone.
# Nothing can be downloaded there: the first sandbox fetches Kubernetes' binaries.
.PHONY: bench
bench: bench-build ## Race Joiner against core's kwok provider, on Linux; see docs/performance.md for the variables
	bin/joiner-sandbox up --dir bin/bench/sandbox >/dev/null && bin/joiner-sandbox down --dir bin/bench/sandbox
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh bin/bench/bench.test -test.run=TestSpeed $(bench_flags)

.PHONY: bench-go
bench-go: build ## Run the Go benchmarks, the fleet's prices among them; RUN=regexp picks some
	go test -p 1 -timeout 30m -run '^$$' -bench '$(or $(value RUN),.)' -benchmem ./...
