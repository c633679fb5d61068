docsgen := go run ./pkg/internal/dev/docsgen

verify: verify-docs

.PHONY: generate-docs
generate-docs:
	$(docsgen) docs/reference

.PHONY: verify-docs
verify-docs:
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(docsgen) "$$fresh" && \
		{ diff -ru docs/reference "$$fresh" || { echo "docs/reference is out of date: run make generate." >&2; exit 1; }; }
