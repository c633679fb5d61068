package aks

import (
	"context"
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

// ownerByLabel identifies Joiner's pool by its node labels after its tags were replaced, as "az aks nodepool update --tags" does.
// The pool's name must be the hash of the UID label or, for KAITO, equal the machine label. That rules out a copy of the pool.
func (b *Backend) ownerByLabel(id backend.MachineID, pool *acs.ManagedClusterAgentPoolProfileProperties) (backend.Owner, bool) {
	owner := backend.Owner{UID: types.UID(lo.FromPtr(pool.NodeLabels[v1alpha1.LabelNodeClaimUID]))}
	// If the cluster tag names another cluster, assume that someone gave the pool away on purpose.
	if cluster := tag(pool.Tags, tagCluster); owner.UID == "" || cluster != "" && !strings.EqualFold(cluster, b.clusterTagValue()) {
		return backend.Owner{}, false
	}
	if isClaimName(id) {
		owner.Name = string(id)
		return owner, lo.FromPtr(pool.NodeLabels[v1alpha1.LabelMachine]) == owner.Name
	}
	owner.Name = lo.FromPtr(pool.NodeLabels[v1alpha1.LabelNodeClaim])
	return owner, id == b.LaunchID(owner)
}

// withNameLabel adds the label that ownerByLabel needs: the pool's own name for KAITO, and otherwise the NodeClaim's name.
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

// RestoreOwnership implements backend.OwnershipRestorer. It leaves all other tags unchanged.
func (b *Backend) RestoreOwnership(ctx context.Context, m backend.Machine, owner backend.Owner, classHash string) error {
	tags := b.ownershipTags(owner, classHash)
	return b.editTags(ctx, m, lo.Keys(tags), lo.OmitByValues(tags, []string{""}))
}

// RestoreOwnership implements backend.OwnershipRestorer.
func (n *NamedPools) RestoreOwnership(ctx context.Context, m backend.Machine, owner backend.Owner, _ string) error {
	return n.aks.RestoreOwnership(ctx, m, owner, "")
}
