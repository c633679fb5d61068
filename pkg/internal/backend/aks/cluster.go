package aks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

func (b *Backend) fetchCluster(ctx context.Context) (catalog.Cluster, error) {
	resp, err := b.api.service.NewManagedClustersClient().Get(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, nil)
	if err != nil {
		return catalog.Cluster{}, explain(err)
	}
	c, err := parseCluster(resp.ManagedCluster)
	c.Subscription = strings.ToLower(b.cfg.SubscriptionID)
	return c, err
}

// knownCluster returns the cached cluster, however old. It calls Azure only if the cluster has never been read.
func (b *Backend) knownCluster(ctx context.Context) (catalog.Cluster, error) {
	if c := b.cluster.get(); c.known {
		return c.value, nil
	}
	return b.cluster.refresh(ctx)
}

func parseCluster(mc acs.ManagedCluster) (catalog.Cluster, error) {
	p := mc.Properties
	if p == nil || mc.Location == nil || p.ProvisioningState == nil {
		return catalog.Cluster{}, errors.New("the reply lacks the cluster's location or state")
	}
	network := lo.FromPtr(p.NetworkProfile)
	c := catalog.Cluster{
		Region:          strings.ToLower(strings.ReplaceAll(*mc.Location, " ", "")),
		NodeGroup:       lo.FromPtr(p.NodeResourceGroup),
		Version:         cmp.Or(lo.FromPtr(p.CurrentKubernetesVersion), lo.FromPtr(p.KubernetesVersion)),
		Overlay:         lo.FromPtr(network.NetworkPluginMode) == acs.NetworkPluginModeOverlay,
		Kubenet:         lo.FromPtr(network.NetworkPlugin) == acs.NetworkPluginKubenet,
		AzureCNI:        lo.FromPtr(network.NetworkPlugin) == acs.NetworkPluginAzure,
		Cilium:          lo.FromPtr(network.NetworkDataplane) == acs.NetworkDataplaneCilium,
		NetworkPolicy:   string(lo.FromPtr(network.NetworkPolicy)),
		KubeletIdentity: lo.FromPtr(lo.FromPtr(p.IdentityProfile["kubeletidentity"]).ClientID),
		PodIPModes:      map[string]string{},
		UpgradeChannel:  upgradeChannel(lo.FromPtr(p.AutoUpgradeProfile)),
	}
	switch state := *p.ProvisioningState; {
	case !slices.Contains([]string{"Succeeded", "Failed", "Canceled"}, state):
		c.DeletionFreeze = "the AKS cluster is " + state
	case lo.FromPtr(lo.FromPtr(p.PowerState).Code) == acs.CodeStopped:
		c.DeletionFreeze, c.Stopped = "the AKS cluster is Stopped", true
	}

	for _, pool := range lo.Compact(p.AgentPoolProfiles) {
		if mode := podIPModeOf(pool); mode != "" {
			c.PodIPModes[strings.ToLower(*pool.PodSubnetID)] = mode
		}
		if lo.FromPtr(pool.Mode) == acs.AgentPoolModeSystem {
			c.SystemPools = append(c.SystemPools, settingsOf(pool))
		}
	}
	if len(c.SystemPools) == 0 {
		// Without a system pool to inherit from, new pools would silently lack its security settings.
		return catalog.Cluster{}, errors.New("the reply lacks the cluster's system pool")
	}
	slices.SortFunc(c.SystemPools, func(a, b v1alpha1.InheritedSettings) int { return cmp.Compare(a.SystemPool, b.SystemPool) })
	return c.WithDefaults(&c.SystemPools[0]), nil
}

func upgradeChannel(profile acs.ManagedClusterAutoUpgradeProfile) string {
	if channel := lo.FromPtr(profile.UpgradeChannel); channel != "" && channel != acs.UpgradeChannelNone {
		return fmt.Sprintf("auto-upgrade-channel %s", channel)
	}
	switch channel := lo.FromPtr(profile.NodeOSUpgradeChannel); channel {
	case acs.NodeOSUpgradeChannelNodeImage, acs.NodeOSUpgradeChannelSecurityPatch:
		return fmt.Sprintf("node-os-upgrade-channel %s", channel)
	default:
		return ""
	}
}
