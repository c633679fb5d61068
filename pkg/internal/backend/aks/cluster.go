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
)

// cluster is what Joiner needs to know about the managed cluster.
type cluster struct {
	// stopped means that AKS has stopped all of the cluster's VMs.
	stopped bool

	region       string
	nodeGroup    string
	subscription string
	version      string
	// hold, if set, says what AKS is doing that makes nodes look broken or missing.
	hold string

	overlay, kubenet, azureCNI, cilium bool
	networkPolicy                      string
	// kubeletIdentity is a client ID. It is empty on a cluster with a service principal.
	kubeletIdentity string
	// podIPModes has the allocation mode of each pod subnet that a pool uses, by its lower-case ID.
	podIPModes map[string]string
	// upgradeChannel, if set, names the setting by which AKS reimages nodes on its own.
	upgradeChannel string

	// systemPools are in the order of their names, so that the order of a reply changes nothing.
	systemPools []v1alpha1.InheritedSettings
	// These are the defaults of a class: those of the first system pool, unless withDefaults has set others.
	subnet, podSubnet, podIPMode string
	security                     security
}

type security struct {
	encryptionAtHost, fips, secureBoot, vTPM bool
}

func (b *Backend) fetchCluster(ctx context.Context) (cluster, error) {
	resp, err := b.api.clusters.Get(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, nil)
	if err != nil {
		return cluster{}, explain(err)
	}
	c, err := parseCluster(resp.ManagedCluster)
	c.subscription = strings.ToLower(b.cfg.SubscriptionID)
	return c, err
}

// knownCluster returns the last good reading of the cluster, and takes the first if there is none.
func (b *Backend) knownCluster(ctx context.Context) (cluster, error) {
	if c := b.cluster.get(); c.known {
		return c.value, nil
	}
	return b.cluster.refresh(ctx)
}

func parseCluster(mc acs.ManagedCluster) (cluster, error) {
	p := mc.Properties
	if p == nil || mc.Location == nil || p.ProvisioningState == nil {
		return cluster{}, errors.New("the reply lacks the cluster's location or state")
	}
	network := lo.FromPtr(p.NetworkProfile)
	c := cluster{
		region:          strings.ToLower(strings.ReplaceAll(*mc.Location, " ", "")),
		nodeGroup:       lo.FromPtr(p.NodeResourceGroup),
		version:         cmp.Or(lo.FromPtr(p.CurrentKubernetesVersion), lo.FromPtr(p.KubernetesVersion)),
		overlay:         lo.FromPtr(network.NetworkPluginMode) == acs.NetworkPluginModeOverlay,
		kubenet:         lo.FromPtr(network.NetworkPlugin) == acs.NetworkPluginKubenet,
		azureCNI:        lo.FromPtr(network.NetworkPlugin) == acs.NetworkPluginAzure,
		cilium:          lo.FromPtr(network.NetworkDataplane) == acs.NetworkDataplaneCilium,
		networkPolicy:   string(lo.FromPtr(network.NetworkPolicy)),
		kubeletIdentity: lo.FromPtr(lo.FromPtr(p.IdentityProfile["kubeletidentity"]).ClientID),
		podIPModes:      map[string]string{},
		upgradeChannel:  upgradeChannel(lo.FromPtr(p.AutoUpgradeProfile)),
	}
	switch state := *p.ProvisioningState; {
	case !slices.Contains([]string{"Succeeded", "Failed", "Canceled"}, state):
		c.hold = "the AKS cluster is " + state
	case lo.FromPtr(lo.FromPtr(p.PowerState).Code) == acs.CodeStopped:
		c.hold, c.stopped = "the AKS cluster is Stopped", true
	}

	for _, pool := range lo.Compact(p.AgentPoolProfiles) {
		if mode := podIPModeOf(pool); mode != "" {
			c.podIPModes[strings.ToLower(*pool.PodSubnetID)] = mode
		}
		if lo.FromPtr(pool.Mode) == acs.AgentPoolModeSystem {
			c.systemPools = append(c.systemPools, settingsOf(pool))
		}
	}
	if len(c.systemPools) == 0 {
		// Going on would launch pools without the security settings that they inherit.
		return cluster{}, errors.New("the reply lacks the cluster's system pool")
	}
	slices.SortFunc(c.systemPools, func(a, b v1alpha1.InheritedSettings) int { return cmp.Compare(a.SystemPool, b.SystemPool) })
	return c.withDefaults(&c.systemPools[0]), nil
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
