package aks

import (
	"slices"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// defaultDrainTimeout is in minutes. It is shorter than AKS's 30, because no launch is possible while an
// upgrade waits for a protected pod.
const defaultDrainTimeout = 5

// UpgradeChannel names the setting by which AKS reimages nodes on its own. It is empty if there is none,
// and known is false until the cluster has been read.
func (b *Backend) UpgradeChannel() (channel string, known bool) {
	c := b.cluster.get()
	return c.value.upgradeChannel, c.known
}

// poolUpgradeSettings returns the settings of an on-demand pool. The class's may be nil.
func poolUpgradeSettings(class *v1alpha1.UpgradeSettings) *acs.AgentPoolUpgradeSettings {
	u := lo.FromPtr(class)
	return &acs.AgentPoolUpgradeSettings{
		MaxSurge:                  lo.EmptyableToPtr(u.MaxSurge),
		DrainTimeoutInMinutes:     new(lo.FromPtrOr(u.DrainTimeoutInMinutes, defaultDrainTimeout)),
		NodeSoakDurationInMinutes: u.NodeSoakDurationInMinutes,
		// The other choice, Cordon, would keep the surge VM running after a drain has failed.
		UndrainableNodeBehavior: new(acs.UndrainableNodeBehaviorSchedule),
	}
}

// upgradeFailed reports whether AKS gave up an upgrade of a pool. The VM still runs its pods, though the pool may
// already show the new version and image. Any write to the pool would resume the upgrade.
func upgradeFailed(pool *acs.ManagedClusterAgentPoolProfileProperties) bool {
	return lo.FromPtr(pool.ProvisioningState) == "Failed" && isUpgradeError(lo.FromPtr(pool.Status).ProvisioningError)
}

func isUpgradeError(e *acs.ErrorDetail) bool {
	return e != nil && (slices.Contains([]string{"UpgradeFailed", "PodDrainFailure"}, lo.FromPtr(e.Code)) || slices.ContainsFunc(e.Details, isUpgradeError))
}
