package aks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
)

// apiVersion is GA. The SDK's own is a preview, and those are withdrawn after about a year.
const apiVersion = "2026-09-01"

// clients are the parts of the Azure SDK in use. They share one limiter.
type clients struct {
	clusters *acs.ManagedClustersClient
	pools    *acs.AgentPoolsClient
	machines *acs.MachinesClient
	skus     *armcompute.ResourceSKUsClient
	usages   *armcompute.UsageClient
	vms      *armcompute.VirtualMachineScaleSetVMsClient
	// prices needs no credentials, and gets none.
	prices runtime.Pipeline
}

func newClients(cfg *Config) (*clients, error) {
	transport, err := cfg.httpClient()
	if err != nil {
		return nil, fmt.Errorf("reading certificate authorities, %w", err)
	}
	// Callers retry, with a back-off that outlasts one call. Retries in here would
	// multiply theirs, and a repeated create would collide with its first attempt.
	base := azcore.ClientOptions{Cloud: cfg.cloud(), Transport: transport, Retry: policy.RetryOptions{MaxRetries: -1}}
	credential, err := cfg.credential(base)
	if err != nil {
		return nil, fmt.Errorf("setting up the %s identity, %w", cfg.Identity, err)
	}
	base.Telemetry.ApplicationID = "joiner"
	base.PerCallPolicies = []policy.Policy{pinVersion{}, newLimiter()}
	options := &arm.ClientOptions{ClientOptions: base, DisableRPRegistration: true}

	service, serviceErr := acs.NewClientFactory(cfg.SubscriptionID, credential, options)
	compute, computeErr := armcompute.NewClientFactory(cfg.SubscriptionID, credential, options)
	if err := errors.Join(serviceErr, computeErr); err != nil {
		return nil, fmt.Errorf("setting up the Azure clients, %w", err)
	}
	return &clients{
		clusters: service.NewManagedClustersClient(),
		pools:    service.NewAgentPoolsClient(),
		machines: service.NewMachinesClient(),
		skus:     compute.NewResourceSKUsClient(),
		usages:   compute.NewUsageClient(),
		vms:      compute.NewVirtualMachineScaleSetVMsClient(),
		prices:   runtime.NewPipeline("joiner", "v1", runtime.PipelineOptions{}, &base),
	}, nil
}

// pinVersion sets apiVersion on calls about the cluster. Unlike the SDK's
// own option it leaves the URLs of operations alone, which are signed.
type pinVersion struct{}

func (pinVersion) Do(req *policy.Request) (*http.Response, error) {
	u := req.Raw().URL
	if query := u.Query(); strings.Contains(strings.ToLower(u.Path), "/managedclusters/") && query.Get("api-version") != apiVersion {
		query.Set("api-version", apiVersion)
		u.RawQuery = query.Encode()
	}
	return req.Next()
}

// collect returns the items of all pages, or an error.
func collect[Page, Item any](ctx context.Context, pager *runtime.Pager[Page], items func(Page) []*Item) ([]*Item, error) {
	var all []*Item
	for pager.More() {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return nil, explain(err)
		}
		// Azure ends a list with an empty page. A page with no list at all is a broken reply.
		list := items(page)
		if list == nil {
			return nil, errors.New("a page of Azure's reply has no list")
		}
		for _, item := range list {
			if item != nil {
				all = append(all, item)
			}
		}
	}
	return all, nil
}
