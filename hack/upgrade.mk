# The commit of version 0.1, whose nodes every later version must take over.
first_release := 910b762
first_release_dir := $(TOOLS)/joiner-$(first_release)

.PHONY: test-upgrade
ifeq ($(shell git cat-file -t $(first_release) 2>/dev/null),commit)
test-upgrade: build $(helm) $(first_release_dir)/joiner ## Launch nodes with version 0.1, and upgrade to this build in both AKS modes
	JOINER_FIRST_RELEASE='$(CURDIR)/$(first_release_dir)' go test -v -count=1 -run '^TestUpgradeFromTheFirstRelease$$' ./test/e2e
else
test-upgrade:
	@echo "The upgrade is not tested: this clone lacks commit $(first_release). \"git fetch --unshallow\" gets it."
endif

$(first_release_dir)/joiner:
	rm -rf $(@D)
	mkdir -p $(@D)
	git archive $(first_release) | tar -x -C $(@D)
	go build -C $(@D) -buildvcs=false -ldflags '-X github.com/joiner-dev/joiner/pkg/internal/version.Version=$(first_release)' -o joiner ./cmd/joiner
