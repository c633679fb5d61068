package aks

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/backend/callmetrics"
)

func TestOperationsHoldNoNames(t *testing.T) {
	const (
		provider = "/subscriptions/s/providers/Microsoft."
		group    = "/subscriptions/s/resourceGroups/g/providers/Microsoft."
		cluster  = group + "ContainerService/managedClusters/c"
	)
	for _, test := range []struct{ method, path, want string }{
		{http.MethodGet, cluster, "get_managedclusters"},
		{http.MethodGet, cluster + "/agentPools", "list_agentpools"},
		{http.MethodGet, cluster + "/agentPools/p", "get_agentpools"},
		{http.MethodPut, cluster + "/agentPools/p", "put_agentpools"},
		{http.MethodDelete, cluster + "/agentPools/p", "delete_agentpools"},
		{http.MethodGet, cluster + "/agentPools/p/machines", "list_machines"},
		{http.MethodGet, group + "ContainerService/managedClusters/providers/agentPools/p", "get_agentpools"},
		{http.MethodGet, provider + "ContainerService/locations/eastus/operations/id", "get_operations"},
		{http.MethodGet, provider + "Compute/skus", "list_skus"},
		{http.MethodPost, group + "Compute/virtualMachineScaleSets/v/virtualMachines/0/restart", "post_restart"},
		{http.MethodGet, "/api/retail/prices", "list_prices"},
	} {
		if got := operationOf(httptest.NewRequest(test.method, test.path, nil)); got != test.want {
			t.Errorf("%s %s is %q, want %q", test.method, test.path, got, test.want)
		}
	}
}

func TestResultsOfCalls(t *testing.T) {
	for code, want := range map[int]string{
		200: callmetrics.Success, 202: callmetrics.Success, 403: callmetrics.Refused, 404: callmetrics.NotFound, 429: callmetrics.Throttled, 503: callmetrics.Failed,
	} {
		if got := resultOf(&http.Response{StatusCode: code}); got != want {
			t.Errorf("%d is %q, want %q", code, got, want)
		}
	}
	if got := resultOf(nil); got != callmetrics.NoAnswer {
		t.Errorf("no response is %q", got)
	}
}
