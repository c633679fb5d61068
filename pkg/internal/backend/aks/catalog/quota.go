package catalog

import (
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Mode is how new machines are made.
type Mode string

const (
	// ModePools makes an agent pool for each machine.
	ModePools Mode = "pools"
	// ModeMachines uses the Machines API, which is a preview.
	ModeMachines Mode = "machines"
)

// The keys of the quotas other than the vCPU quota of each VM family.
const (
	QuotaRegion = "cores"
	QuotaSpot   = "lowprioritycores"
	// Azure does not list the limits on agent pools and nodes as quotas, but they run out in the same way.
	QuotaPools = "agentpools"
	QuotaNodes = "nodes"
)

// Room is what one machine uses of the cluster's limits: a node in machines mode, and an agent pool otherwise.
func (m Mode) Room() backend.QuotaUse {
	return backend.QuotaUse{Quota: lo.Ternary(m == ModeMachines, QuotaNodes, QuotaPools), Amount: 1}
}

// quotaUses returns what one machine uses of each quota.
func quotaUses(s SKU, capacityType string, mode Mode) []backend.QuotaUse {
	if capacityType == karpv1.CapacityTypeSpot {
		return []backend.QuotaUse{mode.Room(), {Quota: QuotaSpot, Amount: s.BilledCPUs}}
	}
	return []backend.QuotaUse{mode.Room(), {Quota: s.Quota, Amount: s.BilledCPUs}, {Quota: QuotaRegion, Amount: s.BilledCPUs}}
}
