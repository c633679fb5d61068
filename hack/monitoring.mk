promtool := $(TOOLS)/prometheus/promtool
export PROMETHEUS_DIR := $(CURDIR)/$(TOOLS)/prometheus

verify: verify-monitoring
test-e2e: $(promtool)

.PHONY: verify-monitoring
verify-monitoring: $(promtool) ## Test the alerts and parse the dashboard's queries, with promtool
	go test -count=1 ./test/monitoring

$(promtool):
	hack/install-prometheus.sh $(@D)
