package aks

import (
	"context"
	"maps"
	"strings"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

var (
	_ backend.OwnershipRestorer = (*Backend)(nil)
	_ backend.OwnershipRestorer = (*NamedPools)(nil)
)

// ownerByLabel recognises a pool whose tags were replaced, as "az aks nodepool update --tags" does. Its name is a
// hash of the UID in its label, or for KAITO is repeated in another label. Neither is true of a copy under another name.
func (b *Backend) ownerByLabel(id backend.MachineID, pool *acs.ManagedClusterAgentPoolProfileProperties) (backend.Owner, bool) {
	owner := backend.Owner{UID: types.UID(lo.FromPtr(pool.NodeLabels[v1alpha1.LabelNodeClaimUID]))}
	// A tag that names another cluster was put there on purpose.
	if cluster := tag(pool.Tags, tagCluster); owner.UID == "" || cluster != "" && !strings.EqualFold(cluster, b.clusterMark()) {
		return backend.Owner{}, false
	}
	if isClaimName(id) {
		owner.Name = string(id)
		return owner, lo.FromPtr(pool.NodeLabels[v1alpha1.LabelMachine]) == owner.Name
	}
	owner.Name = lo.FromPtr(pool.NodeLabels[v1alpha1.LabelNodeClaim])
	return owner, id == b.LaunchID(owner)
}

// withNameLabel adds the name that ownerByLabel needs to a new pool: its own if that is no hash, and otherwise its claim's.
func withNameLabel(id backend.MachineID, claim string, pool acs.AgentPool) acs.AgentPool {
	switch labels := pool.Properties.NodeLabels; {
	case !lo.HasKey(labels, v1alpha1.LabelNodeClaimUID):
	case isClaimName(id):
		labels[v1alpha1.LabelMachine] = new(string(id))
	case len(validation.IsValidLabelValue(claim)) == 0:
		labels[v1alpha1.LabelNodeClaim] = &claim
	}
	return pool
}

// RestoreOwnership implements backend.Marker. All other tags stay.
func (b *Backend) RestoreOwnership(ctx context.Context, m backend.Machine, owner backend.Owner, classHash string) error {
	mark := map[string]string{tagCluster: b.clusterMark(), tagClaimUID: string(owner.UID), tagClaimName: owner.Name, tagClassHash: classHash}
	return b.inEach(ctx, m, func(h poolLayout) error {
		return h.retag(ctx, m.ID, func(tags map[string]*string) {
			maps.DeleteFunc(tags, func(key string, _ *string) bool { return lo.HasKey(mark, strings.ToLower(key)) })
			for key, value := range lo.OmitByValues(mark, []string{""}) {
				tags[key] = &value
			}
		})
	})
}

// RestoreOwnership implements backend.Marker.
func (n *NamedPools) RestoreOwnership(ctx context.Context, m backend.Machine, owner backend.Owner, _ string) error {
	return n.aks.RestoreOwnership(ctx, m, owner, "")
}
