package aks

import (
	"errors"
	"fmt"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func TestValidate(t *testing.T) {
	valid := validConfig(t)
	for i, tc := range []struct {
		// flag is the flag that Validate should reject, or empty if the configuration is valid.
		flag   string
		change func(*Config)
	}{
		{"", func(*Config) {}},
		{"", func(c *Config) { c.Identity, c.ClientID, c.TenantID, c.FederatedTokenFile = "managed", "", "", "" }},
		{"", func(c *Config) {
			c.ResourceGroup, c.TenantID, c.MaxPools = "Grüppe_(1).a", "example.onmicrosoft.com", 100
		}},
		{"azure-subscription-id", func(c *Config) { c.SubscriptionID = "" }},
		{"azure-subscription-id", func(c *Config) { c.SubscriptionID += "\n" }},
		{"azure-resource-group", func(c *Config) { c.ResourceGroup = "" }},
		{"azure-resource-group", func(c *Config) { c.ResourceGroup = "a/b" }},
		{"azure-cluster-name", func(c *Config) { c.ClusterName = "" }},
		{"azure-cluster-name", func(c *Config) { c.ClusterName = "prod-" }},
		{"azure-cloud", func(c *Config) { c.Cloud = "germany" }},
		{"azure-identity", func(c *Config) { c.Identity = "default" }},
		{"azure-client-id", func(c *Config) { c.ClientID = "" }},
		{"azure-client-id", func(c *Config) { c.Identity, c.ClientID = "managed", "joiner" }},
		{"azure-tenant-id", func(c *Config) { c.TenantID = "" }},
		{"azure-tenant-id", func(c *Config) { c.TenantID = "a/b" }},
		{"azure-federated-token-file", func(c *Config) { c.FederatedTokenFile = "" }},
		{"azure-federated-token-file", func(c *Config) { c.FederatedTokenFile += ".gone" }},
		{"azure-federated-token-file", func(c *Config) { c.FederatedTokenFile = t.TempDir() }},
		{"azure-authority-host", func(c *Config) { c.AuthorityHost = "http://127.0.0.1" }},
		{"azure-arm-endpoint", func(c *Config) { c.ARMEndpoint = "127.0.0.1:443" }},
		{"azure-prices-endpoint", func(c *Config) { c.PricesEndpoint = "https://" }},
		{"azure-ca-file", func(c *Config) { c.CAFile = c.FederatedTokenFile }},
		{"azure-max-pools", func(c *Config) { c.MaxPools = 0 }},
		{"azure-max-pools", func(c *Config) { c.MaxPools = 101 }},
		{"catalog-refresh", func(c *Config) { c.CatalogRefresh = 0 }},
		{"quota-refresh", func(c *Config) { c.QuotaRefresh = -1 }},
	} {
		c, got := valid, ""
		tc.change(&c)
		if err := c.Validate(func(flag, _ string) error { return errors.New(flag) }); err != nil {
			got = err.Error()
		}
		equal(t, fmt.Sprint("case ", i), got, tc.flag)
	}
}

func TestClouds(t *testing.T) {
	for name, want := range map[string][]string{
		"public":       {"https://login.microsoftonline.com/", "https://management.azure.com", "https://management.core.windows.net/", "https://prices.azure.com/api/retail/prices"},
		"usgovernment": {"https://login.microsoftonline.us/", "https://management.usgovcloudapi.net", "https://management.core.usgovcloudapi.net/", ""},
		"china":        {"https://login.chinacloudapi.cn/", "https://management.chinacloudapi.cn", "https://management.core.chinacloudapi.cn/", ""},
	} {
		// An override must not leak into the SDK's own tables.
		overridden := Config{Cloud: name, ARMEndpoint: "https://127.0.0.1"}
		equal(t, name+" override", overridden.cloud().Services[cloud.ResourceManager].Endpoint, overridden.ARMEndpoint)

		c := Config{Cloud: name}
		arm := c.cloud().Services[cloud.ResourceManager]
		equal(t, name, []string{c.cloud().ActiveDirectoryAuthorityHost, arm.Endpoint, arm.Audience, c.pricesEndpoint()}, want)
	}
}

func TestSovereignCloudWorksWithoutPrices(t *testing.T) {
	t.Parallel()
	r := newColdRig(t, azuresim.Catalog{})
	r.config.Cloud, r.config.PricesEndpoint = "china", ""
	r.restart()
	ctx := t.Context()
	r.must(errors.Join(errOf(r.cluster.refresh(ctx)), errOf(r.skus.refresh(ctx)), errOf(r.usages.refresh(ctx))))
	r.restorePrices(ctx)
	r.wantCheck(v1alpha1.ConditionPricesKnown, "False ReadFailed")
	r.wantCheck(v1alpha1.ConditionSizesReady, "True SizesReady")
}

// This test must never request a token, because the credential would call the real instance metadata service.
func TestManagedIdentityIsTheOnlyCredential(t *testing.T) {
	for _, clientID := range []string{"", azuresim.ClientID} {
		c := Config{Identity: "managed", ClientID: clientID}
		credential, err := c.credential(azcore.ClientOptions{})
		if _, ok := credential.(*azidentity.ManagedIdentityCredential); !ok || err != nil {
			t.Errorf("credential = %T, %v", credential, err)
		}
	}
}
