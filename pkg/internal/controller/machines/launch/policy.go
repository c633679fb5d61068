package launch

import (
	"context"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// Policy adds rules to the launches of some claims, such as that they share a zone.
type Policy interface {
	// Covers reports whether the rules apply to a claim.
	Covers(claim *karpv1.NodeClaim) bool
	// Launch may refuse the claim, or narrow its requirements, before it calls run. The claim is a copy, and has no machine yet.
	Launch(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, run func() error) error
	// CheckSuccessor replaces Launcher.CheckSuccessor for the claims that the policy covers.
	CheckSuccessor(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim) error
}

func (l *Launcher) runWithPolicy(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, report func(backend.Machine)) error {
	run := func() error { return l.run(ctx, class, claim, report) }
	if l.Policy == nil || !l.Policy.Covers(claim) {
		return run()
	}
	if err := l.ready(class); err != nil {
		return err
	}
	if m, ok := l.inventory.OwnedBy(backend.OwnerOf(claim)); ok {
		report(m)
		return nil
	}
	return l.Policy.Launch(ctx, class, claim, run)
}

// CheckSuccessor returns why the claim that would be made in the place of a failed one could not launch either, if so.
func (l *Launcher) CheckSuccessor(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim) error {
	if l.Policy != nil && l.Policy.Covers(claim) {
		return l.Policy.CheckSuccessor(ctx, class, claim)
	}
	_, err := l.types.Choose(class, offerings.ForSuccessor(claim))
	return err
}
