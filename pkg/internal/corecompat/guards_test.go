package corecompat_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"

	"github.com/joiner-dev/joiner/pkg/internal/corecompat"
	bf "github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestCoreAsksBeforeItDeletesAClaim(t *testing.T) {
	type caller struct{ command, scaleDown bool }
	for name, tc := range map[string]struct {
		arrange func(*cluster, *karpv1.NodeClaim, *corev1.Node)
		want    caller
	}{
		"nodeclaim.expiration": {arrange: func(_ *cluster, claim *karpv1.NodeClaim, _ *corev1.Node) {
			claim.Spec.ExpireAfter = karpv1.MustParseNillableDuration("0s")
		}},
		"nodeclaim.garbagecollection": {arrange: func(_ *cluster, _ *karpv1.NodeClaim, node *corev1.Node) { node.Status.Conditions = nil }},
		"static.deprovisioning": {
			func(c *cluster, _ *karpv1.NodeClaim, _ *corev1.Node) { c.pool.Spec.Replicas = new(int64(0)) }, caller{scaleDown: true},
		},
		termination:  {arrange: func(*cluster, *karpv1.NodeClaim, *corev1.Node) {}},
		commandQueue: {func(*cluster, *karpv1.NodeClaim, *corev1.Node) {}, caller{command: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			claim, node := c.running("a", karpv1.ConditionTypeConsolidatable)
			tc.arrange(c, claim, node)
			var answer error
			var got caller
			c.start(corecompat.GuardDeletes(c.api, func(ctx context.Context, _ *karpv1.NodeClaim) error {
				got = caller{corecompat.InDisruptionCommand(ctx), corecompat.InStaticScaleDown(ctx)}
				return answer
			}), claim, node)
			var subject client.Object = claim
			switch {
			case name == termination:
				subject = node
				c.must(c.api.Delete(c.ctx, node))
			case tc.want.scaleDown:
				subject = c.pool
			case tc.want.command:
				c.run(disruption, nil)
			}
			for _, answer = range []error{errRefused, nil} {
				_, err := c.try(name, subject)
				if c.deleted(claim) != (answer == nil) || got != tc.want {
					t.Fatalf("after the answer %v: deleted is %t, the caller is %+v, and core says %v", answer, c.deleted(claim), got, err)
				}
			}
		})
	}
}

func TestCoreGivesUpItsCommandOnlyOnEndCommand(t *testing.T) {
	for answer, ends := range map[error]bool{errRefused: false, corecompat.EndCommand(errRefused): true} {
		c := newCluster(t)
		claim, node := c.broken("a")
		c.start(corecompat.GuardDeletes(c.api, func(context.Context, *karpv1.NodeClaim) error { return answer }), claim, node)
		c.run(disruption, nil)
		if !c.is(claim, karpv1.ConditionTypeDisruptionReason) || claim.StatusConditions().Get(karpv1.ConditionTypeDisruptionReason).Reason != string(karpv1.DisruptionReasonUnhealthy) {
			t.Fatalf("a repair shows on its claim as %v", claim.Status.Conditions)
		}
		c.sync()
		retries := !c.run(commandQueue, claim).IsZero()
		if tainted := c.exists(node) && len(node.Spec.Taints) > 0; retries == ends || tainted == ends || c.deleted(claim) {
			t.Errorf("after a %T, core retries: %t, and the node is tainted: %t", answer, retries, tainted)
		}
	}
}

func TestCoreAsksBeforeEachStepOfADrain(t *testing.T) {
	for name, deadline := range map[string]time.Duration{"the pod is evicted": time.Hour, "the pod is deleted": 0} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			claim, node := c.running("a")
			claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: deadline}
			pod := bf.Pod("work", node)
			pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
			var begin, drain error
			c.start(corecompat.GuardDrains(c.api,
				func(context.Context, *corev1.Node) error { return begin },
				func(context.Context, *corev1.Node) error { return drain }), claim, node, pod)
			queue := c.controller(evictionQueue).(*terminator.Queue)
			c.must(c.api.Delete(c.ctx, claim))

			drain = corecompat.ErrWait
			if _, err := c.try(lifecycle, claim); err == nil || c.deleted(node) {
				t.Fatalf("core deleted the Node, or will not try again: %v", err)
			}
			drain = nil
			c.run(lifecycle, claim)

			for _, check := range []*error{&begin, &drain} {
				*check = corecompat.ErrWait
				if result := c.run(termination, node); result.IsZero() || len(node.Spec.Taints) > 0 || queue.Has(pod) {
					t.Fatalf("core began the drain, or will not try again: %+v", result)
				}
				*check = nil
			}

			for _, answer := range []error{corecompat.ErrWait, nil} {
				drain = nil
				if c.run(termination, node); !queue.Has(pod) {
					t.Fatal("the drain did not queue the pod")
				}
				drain = answer
				if c.run(evictionQueue, pod); c.deleted(pod) != (drain == nil) || queue.Has(pod) {
					t.Fatalf("after the answer %v, the pod is deleted: %t, and queued: %t", drain, c.deleted(pod), queue.Has(pod))
				}
			}
		})
	}
}

func TestCoreLeavesAKeptNodeAlone(t *testing.T) {
	c := newCluster(t)
	claim, node := c.running("a")
	c.start(c.api, claim, node)
	c.must(c.api.Delete(c.ctx, node))
	for _, c.keepsNodes = range []bool{true, false} {
		if result := c.run(termination, node); result.IsZero() || c.deleted(claim) == c.keepsNodes {
			t.Errorf("the Node is kept: %t, its claim is deleted: %t, and the result is %+v", c.keepsNodes, c.deleted(claim), result)
		}
	}
}

func TestCoreObeysVetoesThatAreNotStored(t *testing.T) {
	for _, broken := range []bool{false, true} {
		c := newCluster(t)
		claim, node := c.running("a", karpv1.ConditionTypeConsolidatable)
		if broken {
			claim, node = c.broken("a")
		}
		var vetoed bool
		c.start(corecompat.ShowVetoes(c.api, func(*corev1.Node) bool { return vetoed }), claim, node)
		for _, vetoed = range []bool{true, false} {
			c.sync()
			c.run(disruption, nil)
			if chosen := c.is(claim, karpv1.ConditionTypeDisruptionReason); chosen == vetoed || !c.exists(node) || len(node.Annotations) > 0 {
				t.Errorf("broken: %t, vetoed: %t, chosen: %t, stored: %v", broken, vetoed, chosen, node.Annotations)
			}
		}
	}
}

func TestCoreAsksBeforeItBeginsAReboot(t *testing.T) {
	c := newCluster(t)
	c.repair = cloudprovider.RebootNode
	claim, node := c.broken("a")
	var answer error
	c.start(corecompat.GuardConditions(c.api, func(context.Context, *karpv1.NodeClaim) error { return answer }, nil), claim, node)
	for _, answer = range []error{corecompat.ErrWait, nil} {
		if result := c.run(disruption, nil); result.IsZero() || c.is(claim, karpv1.ConditionTypeRebooting) != (answer == nil) {
			t.Fatalf("after the answer %v, the result is %+v and the conditions are %v", answer, result, claim.Status.Conditions)
		}
	}

	// The later steps are not asked about. Repair reads from Initialized when the platform accepted the reboot.
	answer = errRefused
	for range 3 {
		c.run("nodeclaim.reboot", claim)
		c.clock.Step(10 * time.Second)
	}
	if conditions := claim.StatusConditions(); conditions.Get(karpv1.ConditionTypeRebooting).Reason != karpv1.RebootReasonIssued ||
		!conditions.Get(karpv1.ConditionTypeInitialized).IsUnknown() || !lo.HasKey(claim.Annotations, karpv1.RebootPreBootIDAnnotationKey) {
		t.Errorf("once the reboot is issued, the claim has %v and %v", claim.Status.Conditions, claim.Annotations)
	}
}

func TestCoreFindsItsOwnDriftFirstAndPatchesItIn(t *testing.T) {
	for want, change := range map[string]func(*cluster, *karpv1.NodeClaim){
		"ProvidersReason": func(*cluster, *karpv1.NodeClaim) {},
		"NodePoolDrifted": func(c *cluster, claim *karpv1.NodeClaim) {
			c.pool.Annotations = map[string]string{karpv1.NodePoolHashAnnotationKey: "new", karpv1.NodePoolHashVersionAnnotationKey: "v"}
			claim.Annotations[karpv1.NodePoolHashVersionAnnotationKey] = "v"
		},
		corecompat.RequirementsDrifted: func(c *cluster, _ *karpv1.NodeClaim) {
			c.pool.Spec.Template.Spec.Requirements = []bf.Requirement{bf.Require(corev1.LabelArchStable, corev1.NodeSelectorOpIn, "amd64")}
		},
		"InstanceTypeNotFound": func(_ *cluster, claim *karpv1.NodeClaim) { claim.Labels[corev1.LabelInstanceTypeStable] = "gone" },
	} {
		c := newCluster(t)
		claim, _ := c.running("a")
		change(c, claim)
		var ignore bool
		var reasons []string
		c.start(corecompat.GuardConditions(c.api, nil, func(_ context.Context, _ *karpv1.NodeClaim, reason string) bool {
			reasons = append(reasons, reason)
			return ignore
		}), claim)
		c.clock.Step(2 * time.Hour)
		for _, ignore = range []bool{true, false} {
			if c.run(driftCheck, claim); c.is(claim, karpv1.ConditionTypeDrifted) == ignore {
				t.Errorf("%s: ignore is %t, and the conditions are %v", want, ignore, claim.Status.Conditions)
			}
		}
		if !slices.Equal(reasons, []string{want, want}) || corecompat.IsCoreDriftReason(want) == (want == "ProvidersReason") {
			t.Errorf("%s: the reasons were %q", want, reasons)
		}
	}
}

func TestCoreLeavesTheClaimsOfAHiddenNodePoolAlone(t *testing.T) {
	for _, hidden := range []string{"pool", "other"} {
		c := newCluster(t)
		claim, node := c.running("a", karpv1.ConditionTypeConsolidatable)
		delete(claim.Labels, karpv1.CapacityTypeLabelKey)
		c.start(corecompat.HideNodePool(c.api, hidden), claim, node)
		c.run(disruption, nil)
		c.run(driftCheck, claim)
		for _, condition := range []string{karpv1.ConditionTypeDrifted, karpv1.ConditionTypeDisruptionReason} {
			if c.is(claim, condition) == (hidden == c.pool.Name) {
				t.Errorf("with %q hidden, %s is wrong in %v", hidden, condition, claim.Status.Conditions)
			}
		}
	}
}

func TestCoresCostTrackingNeedsANodePoolOnlyOnceAClaimHasACapacityType(t *testing.T) {
	c := newCluster(t)
	claim, _ := c.running("a")
	claim.Labels[karpv1.NodePoolLabelKey] = "absent"
	delete(claim.Labels, karpv1.CapacityTypeLabelKey)
	c.start(c.api, claim)
	claim.Labels[karpv1.CapacityTypeLabelKey] = karpv1.CapacityTypeOnDemand
	c.must(c.api.Update(c.ctx, claim))
	if _, err := c.try("state.nodeclaim", claim); err == nil {
		t.Error("core no longer looks for the NodePool, so a claim without one may keep its capacity type")
	}
}
