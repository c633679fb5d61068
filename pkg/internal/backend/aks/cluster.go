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
)

// cluster is what Joiner needs to know about the managed cluster.
type cluster struct {
	region    string
	nodeGroup string
	version   string
	// hold, if set, says what AKS is doing that makes nodes look broken or missing.
	hold string

	overlay, kubenet, azureCNI bool
	// upgradeChannel, if set, names the setting by which AKS reimages nodes on its own.
	upgradeChannel string

	// These are the system pool's.
	subnet, podSubnet string
	security          security
}

type security struct {
	encryptionAtHost, fips, secureBoot, vTPM bool
}

func (b *Backend) fetchCluster(ctx context.Context) (cluster, error) {
	resp, err := b.api.clusters.Get(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, nil)
	if err != nil {
		return cluster{}, explain(err)
	}
	return parseCluster(resp.ManagedCluster)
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
		region:         strings.ToLower(strings.ReplaceAll(*mc.Location, " ", "")),
		nodeGroup:      lo.FromPtr(p.NodeResourceGroup),
		version:        cmp.Or(lo.FromPtr(p.CurrentKubernetesVersion), lo.FromPtr(p.KubernetesVersion)),
		overlay:        lo.FromPtr(network.NetworkPluginMode) == acs.NetworkPluginModeOverlay,
		kubenet:        lo.FromPtr(network.NetworkPlugin) == acs.NetworkPluginKubenet,
		azureCNI:       lo.FromPtr(network.NetworkPlugin) == acs.NetworkPluginAzure,
		upgradeChannel: upgradeChannel(lo.FromPtr(p.AutoUpgradeProfile)),
	}
	switch state := *p.ProvisioningState; {
	case !slices.Contains([]string{"Succeeded", "Failed", "Canceled"}, state):
		c.hold = "the AKS cluster is " + state
	case lo.FromPtr(lo.FromPtr(p.PowerState).Code) == acs.CodeStopped:
		c.hold = "the AKS cluster is Stopped"
	}

	system := lo.Filter(p.AgentPoolProfiles, func(pool *acs.ManagedClusterAgentPoolProfile, _ int) bool {
		return pool != nil && lo.FromPtr(pool.Mode) == acs.AgentPoolModeSystem
	})
	if len(system) == 0 {
		// Going on would launch pools without the security settings that they inherit.
		return cluster{}, errors.New("the reply lacks the cluster's system pool")
	}
	// By name, so that the order of a reply cannot change the defaults.
	pool := slices.MinFunc(system, func(a, b *acs.ManagedClusterAgentPoolProfile) int {
		return cmp.Compare(lo.FromPtr(a.Name), lo.FromPtr(b.Name))
	})
	c.subnet, c.podSubnet = lo.FromPtr(pool.VnetSubnetID), lo.FromPtr(pool.PodSubnetID)
	c.security = security{
		encryptionAtHost: lo.FromPtr(pool.EnableEncryptionAtHost),
		fips:             lo.FromPtr(pool.EnableFIPS),
		secureBoot:       lo.FromPtr(lo.FromPtr(pool.SecurityProfile).EnableSecureBoot),
		vTPM:             lo.FromPtr(lo.FromPtr(pool.SecurityProfile).EnableVTPM),
	}
	return c, nil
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
