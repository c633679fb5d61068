package aks

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// apiVersion is the generally available (GA) version of the AKS API.
	apiVersion = "2026-09-01"
	// previewVersion is used only for shared pools and the list of node images, because Azure withdraws a preview after about a year.
	previewVersion = "2026-08-02-preview"
	// oldestVersion is the oldest fallback. Earlier versions are not known to return shared pools and their machines' tags.
	oldestVersion = "2025-10-01"

	// maxVersionTries is how many API versions one call may try.
	maxVersionTries = 4
)

// versionPattern matches an API version. Versions start with a date, so they sort as text.
var versionPattern = regexp.MustCompile(`\b\d{4}-\d\d-\d\d(?:-[a-z]+)?`)

// versionPolicy sets the API version of calls to AKS, and switches to another version when Azure retires the
// current one. Unlike the SDK's APIVersion option, it does not alter the URLs of operations, which are signed.
type versionPolicy struct {
	ga, preview atomic.Pointer[string]
}

func newVersionPolicy(preview string) *versionPolicy {
	p := &versionPolicy{}
	p.ga.Store(new(apiVersion))
	p.preview.Store(&preview)
	return p
}

// versionFor returns the API version to use for a URL path, or nil if the request must keep its own version.
func (p *versionPolicy) versionFor(path string) *atomic.Pointer[string] {
	path = strings.ToLower(path)
	_, below, isCluster := strings.Cut(path, "/managedclusters/")
	// The parts are the cluster's name, "agentpools" and the pool's name.
	switch parts := strings.Split(below, "/"); {
	case len(parts) > 2 && sharedName.MatchString(parts[2]):
		return &p.preview
	case isCluster:
		return &p.ga
	case strings.HasSuffix(path, "/nodeimageversions"):
		return &p.preview
	default:
		return nil
	}
}

func (p *versionPolicy) Do(req *policy.Request) (*http.Response, error) {
	current := p.versionFor(req.Raw().URL.Path)
	if current == nil {
		return req.Next()
	}
	ctx, first := req.Raw().Context(), current.Load()
	var tried, named []string
	for version := *first; ; {
		// Resource Manager refuses a version before AKS sees the request, so even a create is safe to send again.
		attempt := req.Clone(ctx)
		if u := attempt.Raw().URL; u.Query().Get("api-version") != version {
			query := u.Query()
			query.Set("api-version", version)
			u.RawQuery = query.Encode()
		}
		resp, err := attempt.Next()
		if err != nil {
			return nil, err
		}
		supported, refused := supportedVersions(resp)
		if !refused {
			if version != *first && current.CompareAndSwap(first, &version) {
				log.FromContext(ctx).Info("Azure has retired an API version, so another is in use; upgrade Joiner when you can", "retired", *first, "version", version)
			}
			return resp, nil
		}
		tried, named = append(tried, version), append(named, supported...)
		untried := lo.Without(substitutes(*first, named), tried...)
		if len(untried) == 0 || len(tried) == maxVersionTries {
			return resp, nil
		}
		version = untried[0]
	}
}

// supportedVersions reports whether a reply refuses the request's API version, and returns the versions that it names.
// Resource Manager gives them only in the text of its error.
func supportedVersions(resp *http.Response) (versions []string, refused bool) {
	if resp.StatusCode != http.StatusBadRequest && resp.StatusCode != http.StatusNotFound {
		return nil, false
	}
	e, ok := errors.AsType[*apiError](explain(runtime.NewResponseError(resp)))
	if !ok || !e.has("NoRegisteredProviderFound", "InvalidApiVersionParameter", "InvalidResourceType") {
		return nil, false
	}
	return versionPattern.FindAllString(e.message, -1), true
}

// substitutes returns the versions to try in place of a retired one, best first. A preview is replaced only by a preview,
// and GA by GA: a GA version might hide the shared pools, and Joiner would then think that their machines are gone.
func substitutes(retired string, named []string) []string {
	date, kind := retired[:len(time.DateOnly)], retired[len(time.DateOnly):]
	// The nearest later version differs least from the one that Joiner was written for.
	later, earlier := lo.FilterReject(slices.Sorted(slices.Values(named)), func(v string, _ int) bool { return v > retired })
	slices.Reverse(earlier)
	candidates := slices.Concat(later, earlier)
	// The error may name no versions, so also guess the next and previous month: AKS publishes on the same day of most months.
	if day, err := time.Parse(time.DateOnly, date); err == nil {
		candidates = append(candidates, day.AddDate(0, 1, 0).Format(time.DateOnly)+kind, day.AddDate(0, -1, 0).Format(time.DateOnly)+kind)
	}
	return lo.Filter(candidates, func(v string, _ int) bool { return v >= oldestVersion && v[len(date):] == kind })
}
