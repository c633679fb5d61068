package azuresim

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	previewSuffix = "-preview"
	// laterPreview is made up, and is served only while another version is retired.
	laterPreview = "2027-03-02-preview"
)

// versions is a range of API versions, all of them GA or all previews.
type versions struct{ oldest, newest string }

func (v versions) String() string { return v.oldest + " to " + v.newest }

func (v versions) has(version string) bool {
	date, preview := strings.CutSuffix(version, previewSuffix)
	_, err := time.Parse(time.DateOnly, date)
	return err == nil && preview == strings.HasSuffix(v.newest, previewSuffix) && v.oldest <= version && version <= v.newest
}

// api is what is served of a resource provider's versions.
type api []versions

var (
	aksPreviews = versions{"2025-09-02-preview", PreviewAPIVersion}
	aksAPI      = api{{"2020-09-01", APIVersion}, aksPreviews}
	previewAPI  = api{aksPreviews}
	// Poll URLs carry a version of their own, often years older than the call's.
	aksPollAPI = api{{"2016-03-30", APIVersion}, aksPreviews}
	computeAPI = api{{"2019-04-01", "2026-04-01"}}
)

func (a api) serves(version string) bool {
	return slices.ContainsFunc(a, func(v versions) bool { return v.has(version) })
}

type route struct {
	method, pattern string
	api             api
	// limit is the provider's own token bucket, if it has one.
	limit  *limit
	handle func(*Sim, *request) *reply
}

const (
	clusterPath = "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.ContainerService/managedClusters/{cluster}"
	poolPath    = clusterPath + "/agentPools/{pool}"
	aksPath     = "/subscriptions/{subscription}/providers/Microsoft.ContainerService"
	computePath = "/subscriptions/{subscription}/providers/Microsoft.Compute"
	nodesPath   = "/subscriptions/{subscription}/resourceGroups/{nodeGroup}/providers/Microsoft.Compute"
)

var routes = []route{
	{http.MethodGet, clusterPath, aksAPI, clusterReads, (*Sim).getCluster},
	{http.MethodGet, clusterPath + "/agentPools", aksAPI, otherAKSCalls, (*Sim).listPools},
	{http.MethodGet, poolPath, aksAPI, otherAKSCalls, (*Sim).getPool},
	{http.MethodPut, poolPath, aksAPI, poolPuts, (*Sim).putPool},
	{http.MethodDelete, poolPath, aksAPI, otherAKSCalls, (*Sim).deletePool},
	{http.MethodGet, poolPath + "/machines", aksAPI, otherAKSCalls, (*Sim).listMachines},
	{http.MethodGet, poolPath + "/machines/{machine}", previewAPI, otherAKSCalls, (*Sim).getMachine},
	{http.MethodPut, poolPath + "/machines/{machine}", previewAPI, otherAKSCalls, (*Sim).putMachine},
	{http.MethodPost, poolPath + "/deleteMachines", aksAPI, otherAKSCalls, (*Sim).deleteMachines},
	{http.MethodGet, poolPath + "/upgradeProfiles/default", aksAPI, otherAKSCalls, (*Sim).getUpgradeProfile},
	{http.MethodGet, aksPath + "/locations/{region}/nodeImageVersions", previewAPI, otherAKSCalls, (*Sim).listNodeImageVersions},
	{http.MethodGet, aksPath + "/locations/{region}/operations/{operation}", aksPollAPI, operationReads, (*Sim).getOperation},
	{http.MethodGet, aksPath + "/locations/{region}/operationresults/{operation}", aksPollAPI, operationReads, (*Sim).getOperationResult},
	{http.MethodGet, computePath + "/skus", computeAPI, nil, (*Sim).listSKUs},
	{http.MethodGet, computePath + "/locations/{region}/usages", computeAPI, nil, (*Sim).listUsages},
	{http.MethodGet, computePath + "/locations/{region}/operations/{operation}", computeAPI, nil, (*Sim).getOperation},
	{http.MethodPost, nodesPath + "/virtualMachineScaleSets/{scaleSet}/virtualMachines/{vm}/restart", computeAPI, nil, (*Sim).restartVM},
	{http.MethodPost, nodesPath + "/virtualMachines/{vm}/restart", computeAPI, nil, (*Sim).restartVM},
}

// findRoute also sets the request's path values.
func findRoute(r *http.Request) (*route, *reply) {
	refusal := armError(http.StatusNotFound, "InvalidResourceType", "The emulator serves nothing at '%s'.", r.URL.Path)
	for i, candidate := range routes {
		if !match(r, candidate.pattern) {
			continue
		}
		if candidate.method == r.Method {
			return &routes[i], nil
		}
		refusal = armError(http.StatusMethodNotAllowed, "MethodNotAllowed", "%s is not supported at '%s'.", r.Method, r.URL.Path)
	}
	return nil, refusal
}

// match stands in for http.ServeMux, because ARM ignores the case of a path.
func match(r *http.Request, pattern string) bool {
	want, got := strings.Split(pattern, "/"), strings.Split(r.URL.Path, "/")
	if len(want) != len(got) {
		return false
	}
	for i, segment := range want {
		if got[i] == "" && segment != "" || !strings.HasPrefix(segment, "{") && !strings.EqualFold(segment, got[i]) {
			return false
		}
	}
	for i, segment := range want {
		if strings.HasPrefix(segment, "{") {
			r.SetPathValue(strings.Trim(segment, "{}"), got[i])
		}
	}
	return true
}

func (s *Sim) checkVersion(r *request, rt *route) *reply {
	switch version := r.URL.Query().Get("api-version"); {
	case version == "":
		return armError(http.StatusBadRequest, "MissingApiVersionParameter", "Every request needs the query parameter api-version.")
	case slices.Contains(s.faults.retiredAPIs, version):
		return armError(http.StatusBadRequest, "NoRegisteredProviderFound",
			"No registered resource provider found for location '%s' and API version '%s'. The supported api-versions are '%s'. The supported locations are '%[1]s'.",
			s.Region(), version, strings.Join(s.listedVersions(rt.api), ", "))
	case !rt.api.serves(version) && !slices.Contains(s.listedVersions(rt.api), version):
		return armError(http.StatusBadRequest, "InvalidApiVersionParameter",
			"The api-version '%s' is invalid. The supported versions are %v.", version, rt.api)
	}
	return nil
}

// listedVersions are the ends of each range that are not retired. By the time that a version retires, there is a later preview.
func (s *Sim) listedVersions(a api) []string {
	var listed []string
	for _, v := range a {
		listed = append(listed, v.oldest, v.newest)
		if v == aksPreviews && len(s.faults.retiredAPIs) > 0 {
			listed = append(listed, laterPreview)
		}
	}
	return slices.DeleteFunc(listed, func(v string) bool { return slices.Contains(s.faults.retiredAPIs, v) })
}

// checkScope refuses paths that name anything but the one cluster and its surroundings.
func (s *Sim) checkScope(r *request) *reply {
	for _, scope := range []struct{ key, want, code, noun string }{
		{"subscription", SubscriptionID, "SubscriptionNotFound", "subscription"},
		{"group", ResourceGroup, "ResourceGroupNotFound", "resource group"},
		{"nodeGroup", s.nodeGroup, "ResourceGroupNotFound", "resource group"},
		{"cluster", ClusterName, "ResourceNotFound", "managed cluster"},
		{"region", s.Region(), "NoRegisteredProviderFound", "location"},
	} {
		if got := r.PathValue(scope.key); got != "" && !strings.EqualFold(got, scope.want) {
			return armError(http.StatusNotFound, scope.code, "The %s '%s' was not found.", scope.noun, got)
		}
	}
	return nil
}
