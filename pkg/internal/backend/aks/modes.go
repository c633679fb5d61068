package aks

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

var (
	_ backend.MultiMode    = (*Backend)(nil)
	_ backend.TaintLimiter = (*Backend)(nil)
)

// LaunchMode implements backend.MultiMode.
func (b *Backend) LaunchMode() string { return string(b.cfg.Mode) }

// modeOf returns the mode recorded on the NodeClaim, in which a launch may already have been sent, or else the configured mode.
func (b *Backend) modeOf(claim *karpv1.NodeClaim) catalog.Mode {
	if claim != nil {
		if mode := catalog.Mode(backend.Recorded(claim, v1alpha1.AnnotationLaunchMode)); mode == catalog.ModePools || mode == catalog.ModeMachines {
			return mode
		}
	}
	return b.cfg.Mode
}

// mergeSpares keeps one machine per name, preferably one that is not being deleted. It sets HasSpare if two live
// machines share the name.
func mergeSpares(all []backend.Machine) []backend.Machine {
	machines, index := make([]backend.Machine, 0, len(all)), make(map[backend.MachineID]int, len(all))
	for _, m := range all {
		switch i, seen := index[m.ID]; {
		case !seen:
			index[m.ID] = len(machines)
			machines = append(machines, m)
		case m.State != backend.Deleting:
			hasSpare := machines[i].State != backend.Deleting
			// Prefer the healthy machine, so that a failed duplicate does not make the controller give up on the NodeClaim.
			if !hasSpare || machines[i].State == backend.Failed {
				machines[i] = m
			}
			machines[i].HasSpare = hasSpare
		}
	}
	return machines
}

// DeleteSpare implements backend.MultiMode.
func (b *Backend) DeleteSpare(ctx context.Context, m backend.Machine, keepProviderID string) error {
	if err := b.requireIdleCluster(ctx); err != nil {
		return err
	}
	vm, ok := b.parseProviderID(keepProviderID)
	layouts := b.locations.layouts(m.ID)
	keep, found := lo.Find(layouts, func(layout poolLayout) bool { return layout.pool(m.ID) == vm.pool })
	if !ok || !found || vm.machine != m.ID {
		return fmt.Errorf("%s is no VM of machine %s", keepProviderID, m.ID)
	}
	for _, layout := range lo.Without(layouts, keep) {
		if err := layout.remove(ctx, m.ID); err != nil && !errors.Is(err, backend.ErrNotFound) {
			return err
		}
	}
	return nil
}

// RefusesTaint implements backend.TaintLimiter.
func (b *Backend) RefusesTaint(taint corev1.Taint) bool {
	return len(poolTaints([]corev1.Taint{taint})) == 0
}

// LateStartupTaints implements backend.TaintLimiter.
func (b *Backend) LateStartupTaints() string {
	return lo.Ternary(b.cfg.Mode == catalog.ModePools, "AKS cannot give an agent pool a taint that may be removed later; set azure.mode=machines", "")
}
