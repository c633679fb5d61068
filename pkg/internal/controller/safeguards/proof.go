package safeguards

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

// refill is how long core may take to make a claim for the room that a machine has left.
const refill = time.Minute

var errUnproven = errors.New("an earlier node made room for its replacement, and no new node has come up yet")

// awaitProof lets one drifted node go before its replacement, and no second until a new node has come up.
// On full hosts core would go on deleting while the first replacement boots, and a broken image would end them all.
func (g guard) awaitProof(ctx context.Context, p *platform.Platform, claim *karpv1.NodeClaim) error {
	why := loop.Condition(claim, karpv1.ConditionTypeDisruptionReason)
	if !disrupting(ctx) || claim.Labels[v1alpha1.LabelReservation] == "" || !why.IsTrue() || why.Reason != string(karpv1.DisruptionReasonDrifted) {
		return nil
	}
	var peers karpv1.NodeClaimList
	if err := g.List(ctx, &peers, nodeclaimutils.ForNodePool(claim.Labels[karpv1.NodePoolLabelKey]), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	underWay := p.Inventory.SinceRemoval() < refill
	for i := range peers.Items {
		switch peer := &peers.Items[i]; {
		// A claim on a silent host may stay as it is for days.
		case peer.Name == claim.Name, p.Inventory.StateUnknown(p.MachineID(peer)) != nil:
		case !peer.DeletionTimestamp.IsZero(), !loop.Condition(peer, karpv1.ConditionTypeInitialized).IsTrue():
			underWay = true
		case peer.CreationTimestamp.After(claim.CreationTimestamp.Time) && upToDate(ctx, g.Client, p, peer):
			return nil
		}
	}
	if underWay {
		return errUnproven
	}
	return nil
}

// upToDate does not rely on the condition alone, which core sets on one claim after another.
func upToDate(ctx context.Context, c client.Reader, p *platform.Platform, claim *karpv1.NodeClaim) bool {
	found, err := p.Drift(ctx, c, claim)
	return err == nil && found.Reason == "" && !loop.Condition(claim, karpv1.ConditionTypeDrifted).IsTrue()
}
