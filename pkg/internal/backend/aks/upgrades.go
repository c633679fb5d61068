package aks

import (
	"slices"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// protectedDrainTimeout is in minutes. It is shorter than AKS's 30, because no launch is possible while an upgrade
// waits for a protected pod. It still lets a pod use a termination grace period of 10 minutes, with time to spare.
const protectedDrainTimeout = 15

// ProtectedChannel names the setting by which AKS reimages nodes on its own, and from which pods are to be protected.
// It is empty if there is none or the protection is off, and known is false while that cannot be told.
func (b *Backend) ProtectedChannel() (channel string, known bool) {
	if !b.cfg.UpgradeProtection {
		return "", true
	}
	c := b.cluster.get()
	return c.value.UpgradeChannel, c.known
}

// poolUpgradeSettings returns the settings of an on-demand pool, or nil to leave them all to AKS. The class's may be nil.
func (b *Backend) poolUpgradeSettings(class *v1alpha1.UpgradeSettings) *acs.AgentPoolUpgradeSettings {
	u := lo.FromPtr(class)
	settings := acs.AgentPoolUpgradeSettings{
		MaxSurge:                  lo.EmptyableToPtr(u.MaxSurge),
		DrainTimeoutInMinutes:     u.DrainTimeoutInMinutes,
		NodeSoakDurationInMinutes: u.NodeSoakDurationInMinutes,
	}
	if channel, _ := b.ProtectedChannel(); channel != "" {
		settings.DrainTimeoutInMinutes = new(lo.FromPtrOr(u.DrainTimeoutInMinutes, protectedDrainTimeout))
		// The other choice, Cordon, would keep the surge VM running after a drain has failed.
		settings.UndrainableNodeBehavior = new(acs.UndrainableNodeBehaviorSchedule)
	}
	return lo.EmptyableToPtr(settings)
}

// upgradeFailed reports whether AKS gave up an upgrade of a pool. The VM still runs its pods, though the pool may
// already show the new version and image. Any write to the pool would resume the upgrade.
func upgradeFailed(pool *acs.ManagedClusterAgentPoolProfileProperties) bool {
	return lo.FromPtr(pool.ProvisioningState) == "Failed" && isUpgradeError(lo.FromPtr(pool.Status).ProvisioningError)
}

func isUpgradeError(e *acs.ErrorDetail) bool {
	return e != nil && (slices.Contains([]string{"UpgradeFailed", "PodDrainFailure"}, lo.FromPtr(e.Code)) || slices.ContainsFunc(e.Details, isUpgradeError))
}
