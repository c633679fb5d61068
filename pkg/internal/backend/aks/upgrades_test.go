package aks

import (
	"testing"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

func TestTheDrainTimeoutIsShortenedOnlyWhilePodsAreProtected(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		protection bool
		channel    string
		want       any
	}{
		"protected":      {true, "NodeImage", 15.0},
		"no channel":     {true, "None", nil},
		"protection off": {false, "NodeImage", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.edit(getCluster, func(body object) { properties(body)["autoUpgradeProfile"] = object{"nodeOSUpgradeChannel": tc.channel} })
			r.config.UpgradeProtection = tc.protection
			r.restart()
			r.refresh()
			sent := r.sentPools()
			timeout := func() any { return lookUp(sent(), "upgradeSettings.drainTimeoutInMinutes") }

			r.launch(r.plain("a"))
			equal(t, "by default", timeout(), tc.want)

			req := r.plain("uid")
			req.Owner.Name, req.Claim = "wsa", &karpv1.NodeClaim{}
			r.must(errOf(r.KAITO().Launch(t.Context(), req)))
			equal(t, "for KAITO", timeout(), tc.want)

			r.class.Spec.UpgradeSettings = &v1alpha1.UpgradeSettings{DrainTimeoutInMinutes: new(int32(2))}
			r.launch(r.plain("b"))
			equal(t, "with the class's own", timeout(), any(2.0))
		})
	}
}
