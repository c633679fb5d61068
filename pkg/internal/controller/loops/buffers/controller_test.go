package buffers

import (
	"slices"
	"testing"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func TestAClaimAsksForOneRoundWhenItInitializes(t *testing.T) {
	var step string
	var rounds []string
	c, claim := &Controller{Trigger: func() { rounds = append(rounds, step) }}, &karpv1.NodeClaim{}
	for _, step = range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized, karpv1.ConditionTypeConsolidatable} {
		before := claim.DeepCopy()
		claim.StatusConditions().SetTrue(step)
		c.changed(before, claim)
	}
	if !slices.Equal(rounds, []string{karpv1.ConditionTypeInitialized}) {
		t.Errorf("rounds were asked for at %v", rounds)
	}
}
