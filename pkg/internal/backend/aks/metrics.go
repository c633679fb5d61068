package aks

import (
	"net/http"
	"slices"
	"strings"

	"github.com/joiner-dev/joiner/pkg/internal/backend/callmetrics"
)

// backendName is the back end's name. The call metrics use it for KAITO's calls too, since those share the same clients.
const backendName = "aks"

// countCall counts a request that was sent. The response is nil if none came.
func countCall(req *http.Request, resp *http.Response) {
	callmetrics.CountCall(backendName, operationOf(req), resultOf(resp))
}

// operationOf returns a request's metric label, such as "list_agentpools". It omits resource names, to keep the label's values few.
func operationOf(req *http.Request) string {
	const providers = "/providers/microsoft."
	path := strings.ToLower(strings.TrimSuffix(req.URL.Path, "/"))
	at := strings.LastIndex(path, providers)
	if at < 0 {
		return "list_prices"
	}
	// After the provider, the path alternates between a resource type and a name. A path that ends in a type is a list.
	segments := strings.Split(path[at+len(providers):], "/")[1:]
	verb, kind := strings.ToLower(req.Method), ""
	for pair := range slices.Chunk(segments, 2) {
		kind = pair[0]
	}
	if req.Method == http.MethodGet && len(segments)%2 == 1 {
		verb = "list"
	}
	return verb + "_" + kind
}

func resultOf(resp *http.Response) string {
	switch {
	case resp == nil:
		return callmetrics.NoAnswer
	case resp.StatusCode == http.StatusNotFound:
		return callmetrics.NotFound
	case resp.StatusCode == http.StatusTooManyRequests:
		return callmetrics.Throttled
	case resp.StatusCode >= http.StatusInternalServerError:
		return callmetrics.Failed
	case resp.StatusCode >= http.StatusBadRequest:
		return callmetrics.Refused
	default:
		return callmetrics.Success
	}
}
