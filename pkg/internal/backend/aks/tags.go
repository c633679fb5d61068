package aks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Tags implements backend.Tagger.
func (b *Backend) Tags(class backend.NodeClass) map[string]string {
	return lo.MapValues(specOf(class).Tags, func(value v1alpha1.TagValue, _ string) string { return string(value) })
}

// Retag implements backend.Tagger. The GA API can only replace a whole pool, so it is read just before.
func (b *Backend) Retag(ctx context.Context, m backend.Machine, set map[string]string, remove []string) error {
	keys := slices.Concat(remove, lo.Keys(set))
	if key, found := lo.Find(keys, func(k string) bool { return strings.HasPrefix(strings.ToLower(k), tagPrefix) }); found {
		return &backend.ConfigError{Reason: "TagReserved", Message: fmt.Sprintf("the tag %s is part of Joiner's ownership mark, and cannot change", key)}
	}
	live, pool, err := b.read(ctx, m.Name)
	if err != nil {
		return err
	}
	if live.State.Changing() {
		return fmt.Errorf("agent pool %s is %s", m.Name, live.State)
	}
	// Any write makes AKS bring the pool up to its count, which would boot a VM that no claim waits for.
	if hasVM, err := b.hasVM(ctx, m.Name); err != nil {
		return err
	} else if !hasVM {
		return fmt.Errorf("agent pool %s has no VM", m.Name)
	}
	p := pool.Properties
	for _, key := range keys {
		maps.DeleteFunc(p.Tags, func(k string, _ *string) bool { return strings.EqualFold(k, key) })
	}
	for key, value := range set {
		p.Tags[key] = &value
	}
	// Writing the image would mean a rollback, and a version without its patch could mean an upgrade.
	p.NodeImageVersion = nil
	p.OrchestratorVersion = lo.CoalesceOrEmpty(p.CurrentOrchestratorVersion, p.OrchestratorVersion)
	// Where AKS gives no ETag, "*" at least keeps the call from making a deleted pool again.
	match := lo.CoalesceOrEmpty(p.ETag, new("*"))
	p.ProvisioningState, p.CurrentOrchestratorVersion, p.ETag, p.Status = nil, nil, nil, nil

	poller, err := b.api.pools.BeginCreateOrUpdate(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, m.Name, acs.AgentPool{Properties: p},
		&acs.AgentPoolsClientBeginCreateOrUpdateOptions{IfMatch: match})
	if err != nil {
		return fmt.Errorf("updating agent pool %s, %w", m.Name, explain(err))
	}
	b.operations.remember(m.Name, outcomeOf(poller))
	return nil
}
