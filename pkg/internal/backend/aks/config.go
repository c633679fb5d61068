package aks

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

const (
	identityWorkload = "workload"
	identityManaged  = "managed"

	// poolLimit is the most agent pools that AKS allows in one cluster.
	poolLimit = 100
)

var (
	guid        = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)
	groupName   = regexp.MustCompile(`^[-\pL\pN_.()]{0,89}[-\pL\pN_()]$`)
	clusterName = regexp.MustCompile(`^[a-zA-Z0-9]([-\w]{0,61}[a-zA-Z0-9])?$`)
	previewName = regexp.MustCompile(`^\d{4}-\d\d-\d\d-preview$`)
	tenantName  = regexp.MustCompile(`^[-.a-zA-Z0-9]+$`)

	clouds = map[string]cloud.Configuration{
		"public":       cloud.AzurePublic,
		"usgovernment": cloud.AzureGovernment,
		"china":        cloud.AzureChina,
	}
)

// Config says which cluster to scale, and how to reach Azure.
type Config struct {
	SubscriptionID string
	ResourceGroup  string
	ClusterName    string
	Cloud          string

	Identity           string
	ClientID           string
	TenantID           string
	FederatedTokenFile string

	AuthorityHost  string
	ARMEndpoint    string
	PricesEndpoint string
	CAFile         string

	// PreviewAPIVersion is the preview API version to use until Azure retires it.
	PreviewAPIVersion string

	Mode           catalog.Mode
	MaxPools       int
	RateLimits     bool
	Reboot         bool
	CatalogRefresh time.Duration
	QuotaRefresh   time.Duration

	// UpgradeProtection says whether do-not-disrupt pods are protected from AKS's upgrades.
	UpgradeProtection bool
}

// AddFlags binds the configuration to flags, and sets its defaults.
func (c *Config) AddFlags(fs *flag.FlagSet) {
	fs.StringVar(&c.SubscriptionID, "azure-subscription-id", "", "The subscription of the AKS cluster. Required.")
	fs.StringVar(&c.ResourceGroup, "azure-resource-group", "", "The resource group of the AKS cluster, not that of its nodes. Required.")
	fs.StringVar(&c.ClusterName, "azure-cluster-name", "", "The name of the AKS cluster. Required.")
	fs.StringVar(&c.Cloud, "azure-cloud", "public", "The Azure cloud: public, usgovernment or china.")
	fs.StringVar(&c.Identity, "azure-identity", identityWorkload, "How to sign in: workload or managed.")
	fs.StringVar(&c.ClientID, "azure-client-id", "", "The client ID of the identity. Empty means the node's own, with managed identity.")
	fs.StringVar(&c.TenantID, "azure-tenant-id", "", "The tenant of a workload identity. AKS sets it.")
	fs.StringVar(&c.FederatedTokenFile, "azure-federated-token-file", "", "The token file of a workload identity. AKS sets it.")
	fs.StringVar(&c.AuthorityHost, "azure-authority-host", "", "Replaces the cloud's sign-in endpoint.")
	fs.StringVar(&c.ARMEndpoint, "azure-arm-endpoint", "", "Replaces the cloud's Resource Manager endpoint.")
	fs.StringVar(&c.PricesEndpoint, "azure-prices-endpoint", "", "Replaces the Retail Prices endpoint. Only the public cloud has one by default.")
	fs.StringVar(&c.CAFile, "azure-ca-file", "", "A PEM file of certificate authorities to trust for these endpoints, beside the system's.")
	fs.StringVar((*string)(&c.Mode), "azure-mode", string(catalog.ModePools), "How new nodes are made: pools, one for each, or machines, with the preview of the Machines API. A change replaces no node.")
	fs.StringVar(&c.PreviewAPIVersion, "azure-preview-api-version", previewVersion, "The preview of AKS's API that machines mode uses. When Azure retires it, Joiner moves to the next one by itself.")
	fs.BoolVar(&c.RateLimits, "azure-rate-limits", true, "Stay under Azure's documented rate limits. With false, only a Retry-After holds calls back.")
	fs.IntVar(&c.MaxPools, "azure-max-pools", poolLimit-5, "Give no node a pool once the cluster has this many agent pools. AKS allows 100; the rest are left to you.")
	fs.BoolVar(&c.Reboot, "azure-reboot", false, "Let repair restart machines through the Compute API, which AKS does not support.")
	fs.BoolVar(&c.UpgradeProtection, "azure-upgrade-protection", true,
		"While the cluster has an upgrade channel, keep AKS from evicting do-not-disrupt pods, with a label and a PodDisruptionBudget.")
	fs.DurationVar(&c.CatalogRefresh, "catalog-refresh", time.Hour, "How often to read sizes, prices and the latest node images.")
	fs.DurationVar(&c.QuotaRefresh, "quota-refresh", 2*time.Minute, "How often to read quota, besides after each change of machines.")
}

// Validate returns nil, or the result of calling invalid for the first flag whose value cannot work.
func (c *Config) Validate(invalid func(flag, problem string) error) error {
	const notSetByAKS = "is required for workload identity; AKS sets it when the cluster has workload identity on and the pod has the label azure.workload.identity/use=true"
	workload := c.Identity == identityWorkload
	_, knownCloud := clouds[c.Cloud]
	token, tokenErr := os.Stat(c.FederatedTokenFile)
	_, caErr := c.rootCAs()
	for _, rule := range []struct {
		broken        bool
		flag, problem string
	}{
		{c.SubscriptionID == "", "azure-subscription-id", "is required"},
		{!guid.MatchString(c.SubscriptionID), "azure-subscription-id", "must be a GUID"},
		{c.ResourceGroup == "", "azure-resource-group", "is required"},
		{!groupName.MatchString(c.ResourceGroup), "azure-resource-group", "must be the name of a resource group"},
		{c.ClusterName == "", "azure-cluster-name", "is required"},
		{!clusterName.MatchString(c.ClusterName), "azure-cluster-name", "must be the name of an AKS cluster"},
		{!knownCloud, "azure-cloud", "must be public, usgovernment or china"},
		{!workload && c.Identity != identityManaged, "azure-identity", "must be workload or managed"},
		{workload && c.ClientID == "", "azure-client-id", "is required for workload identity"},
		{c.ClientID != "" && !guid.MatchString(c.ClientID), "azure-client-id", "must be a GUID"},
		{workload && c.TenantID == "", "azure-tenant-id", notSetByAKS},
		{workload && !tenantName.MatchString(c.TenantID), "azure-tenant-id", "must be a GUID or a domain name"},
		{workload && c.FederatedTokenFile == "", "azure-federated-token-file", notSetByAKS},
		{workload && (tokenErr != nil || token.IsDir()), "azure-federated-token-file", "must name a file"},
		{!isHTTPS(c.AuthorityHost), "azure-authority-host", "must be an https URL"},
		{!isHTTPS(c.ARMEndpoint), "azure-arm-endpoint", "must be an https URL"},
		{!isHTTPS(c.PricesEndpoint), "azure-prices-endpoint", "must be an https URL"},
		{caErr != nil, "azure-ca-file", "must name a file of PEM certificates"},
		{c.Mode != catalog.ModePools && c.Mode != catalog.ModeMachines, "azure-mode", "must be pools or machines"},
		{!previewName.MatchString(c.PreviewAPIVersion), "azure-preview-api-version", "must be a preview version, such as " + previewVersion},
		{c.MaxPools < 1 || c.MaxPools > poolLimit, "azure-max-pools", fmt.Sprintf("must be from 1 to %d", poolLimit)},
		{c.CatalogRefresh < time.Second, "catalog-refresh", "must be at least 1s"},
		{c.QuotaRefresh < time.Second, "quota-refresh", "must be at least 1s"},
	} {
		if rule.broken {
			return invalid(rule.flag, rule.problem)
		}
	}
	return nil
}

func isHTTPS(optional string) bool {
	u, err := url.Parse(optional)
	return optional == "" || err == nil && u.Scheme == "https" && u.Host != ""
}

// cloud returns the endpoints of the chosen cloud, with the overrides applied.
func (c *Config) cloud() cloud.Configuration {
	known := clouds[c.Cloud]
	arm := known.Services[cloud.ResourceManager]
	arm.Endpoint = cmp.Or(c.ARMEndpoint, arm.Endpoint)
	known.ActiveDirectoryAuthorityHost = cmp.Or(c.AuthorityHost, known.ActiveDirectoryAuthorityHost)
	known.Services = map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: arm}
	return known
}

// pricesEndpoint returns the price API's URL. A sovereign cloud has no default, as Joiner must not call the public cloud from there.
func (c *Config) pricesEndpoint() string {
	if c.PricesEndpoint == "" && c.Cloud == "public" {
		return "https://prices.azure.com/api/retail/prices"
	}
	return c.PricesEndpoint
}

// credential returns exactly the identity that the user configured. The SDK's default chain could sign in as a different one.
func (c *Config) credential(options azcore.ClientOptions) (azcore.TokenCredential, error) {
	if c.Identity == identityManaged {
		managed := &azidentity.ManagedIdentityCredentialOptions{ClientOptions: options}
		if c.ClientID != "" {
			managed.ID = azidentity.ClientID(c.ClientID)
		}
		return azidentity.NewManagedIdentityCredential(managed)
	}
	return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
		ClientOptions: options,
		ClientID:      c.ClientID,
		TenantID:      c.TenantID,
		TokenFilePath: c.FederatedTokenFile,
		// Instance discovery would call the public cloud to validate an authority host that the user has already chosen.
		DisableInstanceDiscovery: true,
	})
}

func (c *Config) httpClient() (*http.Client, error) {
	roots, err := c.rootCAs()
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	// HTTP/2 pings detect a dead connection. Without them, every call on that connection would wait for its timeout.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 5 * time.Second}
	return &http.Client{Transport: transport}, nil
}

func (c *Config) rootCAs() (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if c.CAFile == "" {
		return roots, nil
	}
	pem, err := os.ReadFile(c.CAFile)
	if err != nil {
		return nil, err
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, errors.New("no certificate in " + c.CAFile)
	}
	return roots, nil
}
