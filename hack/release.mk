# The time of every file in a release, so that one commit always gives the same bytes.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 946684800)

release_flags = -version '$(VERSION)' -ldflags '$(LDFLAGS)' -time '$(SOURCE_DATE_EPOCH)' -platforms '$(PLATFORMS)'

.PHONY: release
release: $(helm) $(goreleaser) ## Write the archives, image, chart and krew manifest to dist/; PLATFORMS=linux/amd64 picks some
	go run ./hack/release $(release_flags) dist

.PHONY: image
image: ## Build the image and push it to IMAGE=registry/repository[:tag]
	$(if $(IMAGE),,$(error set IMAGE to a repository that you can push to, as in: make image IMAGE=registry.example.com/joiner))
	go run ./hack/release $(release_flags) push '$(IMAGE)'

test: test-packaging

.PHONY: test-packaging
test-packaging: $(helm) $(goreleaser) ## Test how a release is packed and pushed, with stand-ins for the binaries
	go test $(TEST_FLAGS) ./hack/release

.PHONY: test-release
test-release: PLATFORMS ?= $(shell go env GOOS)/$(shell go env GOARCH)
test-release: release ## Run the demo from a release and from a fresh clone; replaces dist/
	JOINER_DIST='$(CURDIR)/dist' JOINER_VERSION='$(VERSION)' go test -v $(TEST_FLAGS) -timeout 60m ./test/release
