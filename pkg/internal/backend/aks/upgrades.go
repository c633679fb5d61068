package aks

import (
	"slices"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// protectedDrainTimeout is in minutes. It is below AKS's default of 30, because Joiner cannot launch while an upgrade
// waits for a protected pod. It still leaves a pod more than enough time for a termination grace period of 10 minutes.
const protectedDrainTimeout = 15

// ProtectedChannel returns the auto-upgrade setting that makes AKS reimage nodes, or "" if there is none or
// protection is turned off. known is false until the cluster has been read.
func (b *Backend) ProtectedChannel() (channel string, known bool) {
	if !b.cfg.UpgradeProtection {
		return "", true
	}
	c := b.cluster.get()
	return c.value.UpgradeChannel, c.known
}

// poolUpgradeSettings returns an on-demand pool's upgrade settings, or nil for AKS's defaults. The argument may be nil.
func (b *Backend) poolUpgradeSettings(class *v1alpha1.UpgradeSettings) *acs.AgentPoolUpgradeSettings {
	u := lo.FromPtr(class)
	settings := acs.AgentPoolUpgradeSettings{
		MaxSurge:                  lo.EmptyableToPtr(u.MaxSurge),
		DrainTimeoutInMinutes:     u.DrainTimeoutInMinutes,
		NodeSoakDurationInMinutes: u.NodeSoakDurationInMinutes,
	}
	if channel, _ := b.ProtectedChannel(); channel != "" {
		settings.DrainTimeoutInMinutes = new(lo.FromPtrOr(u.DrainTimeoutInMinutes, protectedDrainTimeout))
		// With Cordon, the alternative, AKS would keep the extra surge VM running after a failed drain.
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
