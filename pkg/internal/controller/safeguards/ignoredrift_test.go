package safeguards

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestLabelsAreJudgedOnceTheNodeHasJoined(t *testing.T) {
	for name, tc := range map[string]struct {
		reason             string
		joined, wantMarked bool
	}{
		"a launch that waits":        {reason: "RequirementsDrifted"},
		"a node":                     {reason: "RequirementsDrifted", joined: true, wantMarked: true},
		"a launch of an edited pool": {reason: "NodePoolDrifted", wantMarked: true},
	} {
		claim := backendfake.Claim("a")
		w := testenv.New(t, claim)
		before := claim.DeepCopy()
		if claim.Status.ProviderID = w.ProvisionalID(w.MachineID(claim)); tc.joined {
			claim.Status.ProviderID = "fake://a"
		}
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeLaunched)
		claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDrifted, tc.reason, tc.reason)
		if err := Guard(w.Client, w.Clock, platform.Set{w.Platform}).Status().Patch(t.Context(), claim, client.MergeFrom(before)); err != nil {
			t.Fatal(err)
		}
		var stored karpv1.NodeClaim
		if err := w.Client.Get(t.Context(), client.ObjectKeyFromObject(claim), &stored); err != nil {
			t.Fatal(err)
		}
		if c := stored.StatusConditions(); !c.IsTrue(karpv1.ConditionTypeLaunched) || c.IsTrue(karpv1.ConditionTypeDrifted) != tc.wantMarked {
			t.Errorf("%s: the conditions are %v", name, stored.Status.Conditions)
		}
	}
}
