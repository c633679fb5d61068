package planner_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/inventory"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/plannertest"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/planning/planner"
)

// readOnly is a client that can read, and panics on any write.
type readOnly struct {
	client.Reader
	noClient
}

type noClient struct{ client.Client }

var work = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "work"}}

func selecting(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{key: value} }
}

func near(key string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: work}},
		}}
	}
}

// where counts the claims by the values that they allow for a label.
func where(plan planner.Plan, key string) map[string]int {
	return lo.CountValues(lo.FlatMap(plan.Launch, func(c *scheduler.NodeClaim, _ int) []string { return c.Requirements.Get(key).Values() }))
}

func editSize(w *plannertest.World, name string, change func(*backend.Size)) {
	w.Fake.EditCatalog(func(in *backend.Inspection) {
		size := &in.Sizes[slices.IndexFunc(in.Sizes, func(s backend.Size) bool { return s.Name == name })]
		size.Offerings = slices.Clone(size.Offerings)
		change(size)
	})
}

func TestDaemonSetsTakeTheirShare(t *testing.T) {
	// If the DaemonSet selects one size, only core's scheduler sees that, and it must correct the packer's price.
	for name, selector := range map[string]map[string]string{"everywhere": nil, "on one size": {corev1.LabelInstanceTypeStable: "g1"}} {
		t.Run(name, func(t *testing.T) {
			agent := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent"}}
			agent.Spec.Template.Spec = plannertest.Spec(0, 2)
			agent.Spec.Template.Spec.NodeSelector = selector
			w := plannertest.New(t, plannertest.Pool("gpu"), agent)
			w.Submit(8, 1, 2)
			expect(t, w, "8 g1-wide", "")
		})
	}
}

func TestEachPartKeepsOnlyItsOwnPodsSelectors(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu"))
	for _, size := range []string{"g1-wide", "g4", "g8"} {
		editSize(w, size, func(s *backend.Size) { s.GPU.Name = "a100" })
	}
	w.Submit(2, 1, 2, selecting(v1alpha1.LabelInstanceGPUName, "a100"))
	w.Submit(2, 1, 2)
	expect(t, w, "2 g1", "2 g1-wide")
}

func TestAPreferredSizeIsNotTradedForPrice(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu"))
	w.Submit(4, 1, 2, func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight:     1,
			Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: v1alpha1.LabelInstanceGPUCount, Operator: "In", Values: []string{"4"}}}},
		}}}}
	})
	expect(t, w, "1 g4", "")
}

func TestPodsThatMustShareANodeStayTogether(t *testing.T) {
	t.Run("by affinity", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(4, 1, 2, near(corev1.LabelHostname))
		expect(t, w, "1 g4", "")
	})
	t.Run("even where another claim's part could lure one", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(8, 1, 3, func(pod *corev1.Pod) { pod.Labels = nil })
		w.Submit(4, 1, 2, near(corev1.LabelHostname))
		expect(t, w, "1 g4, 1 g8", "")
	})
	for mode, want := range map[corev1.PersistentVolumeAccessMode]string{corev1.ReadWriteOnce: "1 g4", corev1.ReadWriteMany: "4 g1"} {
		t.Run("by a volume that is "+string(mode), func(t *testing.T) {
			disk := &corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data", Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
				Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "data", AccessModes: []corev1.PersistentVolumeAccessMode{mode}},
			}
			volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "data"}}
			volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: "In", Values: []string{"west-2"}}},
			}}}}
			// Core gets the PersistentVolume with the pod's namespace. A real client ignores that, but the fake needs a copy there.
			twin := volume.DeepCopy()
			twin.Namespace = "default"
			w := plannertest.New(t, plannertest.Pool("gpu"), disk, volume, twin)
			w.Submit(4, 1, 2, func(pod *corev1.Pod) {
				pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
			})
			plan := expect(t, w, want, "")
			if zones := where(plan, corev1.LabelTopologyZone); len(zones) != 1 || zones["west-2"] != len(plan.Launch) {
				t.Errorf("the zones are %v, want the volume's", zones)
			}
		})
	}
}

func TestPartsDoNotAttractPodsThatMustShareABootingNode(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu"))
	w.Submit(4, 1, 2, near(corev1.LabelHostname))
	_, err := w.Core.CreateNodeClaims(w.Ctx, expect(t, w, "1 g4", "").Launch)
	w.Must(err)
	w.Launch()

	w.Submit(8, 1, 1, func(pod *corev1.Pod) { pod.Labels = nil })
	if got := sizes(w.Plan().Launch); got != "1 g8" {
		t.Errorf("launches %q, want the claim as it is", got)
	}
}

func TestPartsStayInTheirTopologyDomains(t *testing.T) {
	t.Run("affinity", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(8, 1, 2, near(corev1.LabelTopologyZone))
		if zones := where(expect(t, w, "8 g1", ""), corev1.LabelTopologyZone); !slices.Equal(lo.Values(zones), []int{8}) {
			t.Errorf("the zones are %v, want one", zones)
		}
	})
	t.Run("spread", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(8, 1, 2, func(pod *corev1.Pod) {
			pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
				{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: work},
			}
		})
		if zones := where(expect(t, w, "8 g1", ""), corev1.LabelTopologyZone); !slices.Equal(lo.Values(zones), []int{4, 4}) {
			t.Errorf("the zones are %v, want 4 in each", zones)
		}
	})
	t.Run("anti-affinity", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(2, 1, 2, func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: work}},
			}}
		})
		w.Submit(6, 1, 2, func(pod *corev1.Pod) { pod.Labels = nil })
		expect(t, w, "8 g1", "")
	})
}

func avoidsDB(pod *corev1.Pod) {
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}},
	}}}
}

func TestOnlyMutualAntiAffinityKeepsPodsApart(t *testing.T) {
	db := func(pod *corev1.Pod) { pod.Labels = map[string]string{"app": "db"} }
	t.Run("a rule about pods that are not pending", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(2, 1, 2, avoidsDB)
		w.Submit(1, 3, 2)
		// Both small pods could land on the g4.
		expect(t, w, "1 g1", "1 g4")
	})
	t.Run("a rule in two namespaces", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(1, 1, 2, db, avoidsDB)
		w.Submit(1, 1, 2, db, avoidsDB, func(pod *corev1.Pod) { pod.Namespace = "other" })
		w.Submit(1, 3, 2)
		if plan := w.Plan(); len(plan.Splits) > 0 && len(plan.Deferred) == 0 {
			t.Errorf("launches %q at once, though both small pods could land on the g4", sizes(plan.Launch))
		}
	})
	t.Run("a one-sided rule", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(4, 1, 2, avoidsDB)
		w.Submit(1, 1, 2, db)
		expect(t, w, "1 g1, 1 g4", "")
	})
	t.Run("a mutual rule", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Submit(2, 1, 2, db, avoidsDB)
		w.Submit(2, 1, 2)
		expect(t, w, "4 g1", "")
	})
}

func TestAClaimWhosePodsHaveNotSettledOnAZoneStaysWhole(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu"))
	w.Submit(4, 1, 2, near(corev1.LabelTopologyZone))
	results, err := w.Core.Schedule(w.Ctx)
	w.Must(err)
	// Core leaves a claim with two zones only by chance, so set them here.
	results.NewNodeClaims[0].Requirements[corev1.LabelTopologyZone] = scheduling.NewRequirement(corev1.LabelTopologyZone, "In", "west-1", "west-2")
	plan, err := w.Planner.Plan(w.Ctx, results)
	w.Must(err)
	if got := sizes(plan.Launch); got != "1 g4" {
		t.Errorf("launches %q, want the claim as it is", got)
	}
}

func TestQuotasHoldForAllPartsTogether(t *testing.T) {
	for name, tc := range map[string]struct {
		// Each machine of these sizes uses 1 of a quota with this limit.
		sizes  []string
		limit  int64
		launch string
	}{
		"a family that runs out":   {[]string{"g1"}, 3, "3 g1, 5 g1-wide"},
		"a family that is used up": {[]string{"g1"}, 0, "8 g1-wide"},
		"all small sizes run out":  {[]string{"g1", "g1-wide"}, 1, "2 g4"},
		"room for two pools":       {[]string{"g1", "g1-wide", "g4", "g8"}, 2, "2 g4"},
		"room for one pool":        {[]string{"g1", "g1-wide", "g4", "g8"}, 1, "1 g8"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plannertest.New(t, plannertest.Pool("gpu"))
			for _, size := range tc.sizes {
				editSize(w, size, func(s *backend.Size) {
					for i := range s.Offerings {
						s.Offerings[i].Draws = []backend.QuotaUse{{Quota: "scarce", Amount: 1}}
					}
				})
			}
			w.Fake.SetQuota("scarce", 5, 5+tc.limit)
			w.Submit(8, 1, 2)
			expect(t, w, tc.launch, "")
		})
	}
}

func TestClosedAndUnpricedOfferingsAreNotCountedOn(t *testing.T) {
	t.Run("blocked", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		w.Fake.Fail(&backend.CapacityError{Cause: backend.Cause{Reason: "SoldOut"}, Scope: backend.Scope{Size: "g1"}, For: time.Hour}, backendfake.Launch)
		if _, err := w.Launcher.Launch(w.Ctx, backendfake.Class(), backendfake.Claim("probe", backendfake.Require(corev1.LabelInstanceTypeStable, "In", "g1"))); err == nil {
			t.Fatal("the launch was not refused")
		}
		w.Submit(8, 1, 2)
		expect(t, w, "8 g1-wide", "")
	})
	t.Run("a whole without a price", func(t *testing.T) {
		w := plannertest.New(t, plannertest.Pool("gpu"))
		editSize(w, "g8", func(s *backend.Size) { *s = backendfake.GPUSize("g8", 64, 8, 0) })
		w.Submit(8, 1, 2)
		expect(t, w, "1 g8", "")
	})
}

func TestSpotIsPricedWithItsQuota(t *testing.T) {
	pool := plannertest.Pool("gpu")
	pool.Spec.Template.Spec.Taints = []corev1.Taint{backendfake.SpotTaint}
	w := plannertest.New(t, pool)
	w.Fake.SetQuota("spot", 0, 20)
	w.Submit(8, 1, 2, func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	})
	if got := expect(t, w, "8 g1", "").Splits[0].Price(); got != 5*0.25+3 {
		t.Errorf("the price is %v, want that of 5 spot machines and 3 on demand", got)
	}
}

func TestPartsDoNotFallBackOnADearerCapacityType(t *testing.T) {
	for name, tc := range map[string]struct {
		pods, minValues int
		want            map[string]int
	}{
		// A g1 costs 0.25 as spot and 1 on demand. The spot g4 costs 2, and the g8 7.5.
		"above the claim's price":  {4, 1, map[string]int{"spot": 4}},
		"within the claim's price": {5, 1, map[string]int{"spot": 5, "on-demand": 5}},
		"minValues asks for both":  {4, 2, map[string]int{"spot": 4, "on-demand": 4}},
	} {
		t.Run(name, func(t *testing.T) {
			pool := plannertest.Pool("gpu", backendfake.Requirement{
				Key: karpv1.CapacityTypeLabelKey, Operator: "In", Values: []string{"spot", "on-demand"}, MinValues: &tc.minValues,
			})
			pool.Spec.Template.Spec.Taints = []corev1.Taint{backendfake.SpotTaint}
			w := plannertest.New(t, pool)
			w.Submit(tc.pods, 1, 2, func(pod *corev1.Pod) {
				pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			})
			if got := where(w.Plan(), karpv1.CapacityTypeLabelKey); !maps.Equal(got, tc.want) {
				t.Errorf("the capacity types are %v, want %v", got, tc.want)
			}
		})
	}
}

func TestANodePoolsSettingsLimitTheSplit(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*karpv1.NodePool)
		launch string
		// options are the sizes of each claim.
		options []string
	}{
		"as it comes":  {func(*karpv1.NodePool) {}, "8 g1", []string{"g1", "g1-wide"}},
		"opted out":    {func(p *karpv1.NodePool) { p.Annotations = map[string]string{v1alpha1.AnnotationSplit: "false"} }, "1 g8", []string{"g8"}},
		"three nodes":  {limit("nodes", "3"), "2 g4", []string{"g4"}},
		"one node":     {limit("nodes", "1"), "1 g8", []string{"g8"}},
		"eight GPUs":   {limit("nvidia.com/gpu", "8"), "8 g1", []string{"g1", "g1-wide"}},
		"little space": {limit("ephemeral-storage", "250Gi"), "2 g4", []string{"g4"}},
	} {
		t.Run(name, func(t *testing.T) {
			pool := plannertest.Pool("gpu")
			tc.change(pool)
			w := plannertest.New(t, pool)
			w.Submit(8, 1, 2)
			for _, claim := range expect(t, w, tc.launch, "").Launch {
				if got := optionsOf(claim); !slices.Equal(got, tc.options) || claim.Annotations[karpv1.NodePoolHashAnnotationKey] != pool.Hash() {
					t.Errorf("a claim allows %v, want %v; or its hash is not the pool's: %v", got, tc.options, claim.Annotations)
				}
			}
		})
	}
}

func TestMinValuesKeepsDearerSizes(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu", backendfake.Requirement{Key: corev1.LabelInstanceTypeStable, Operator: "Exists", MinValues: new(2)}))
	w.Submit(4, 1, 6)
	for _, claim := range expect(t, w, "4 g1-wide", "").Launch {
		if got := optionsOf(claim); !slices.Equal(got, []string{"g1-wide", "g4"}) {
			t.Errorf("a claim allows %v, want two sizes", got)
		}
	}
}

func limit(name, quantity string) func(*karpv1.NodePool) {
	return func(p *karpv1.NodePool) { p.Spec.Limits = karpv1.Limits(backendfake.Resources(name, quantity)) }
}

func optionsOf(claim *scheduler.NodeClaim) []string {
	return lo.Map(claim.InstanceTypeOptions, func(it *cloudprovider.InstanceType, _ int) string { return it.Name })
}

func TestPartsStayInTheHeavierPool(t *testing.T) {
	heavy := plannertest.Pool("heavy", backendfake.Require(corev1.LabelInstanceTypeStable, "In", "g4", "g8"))
	heavy.Spec.Weight = new(int32(10))
	w := plannertest.New(t, heavy, plannertest.Pool("any"))
	w.Submit(8, 1, 2)
	if pools := where(expect(t, w, "2 g4", ""), karpv1.NodePoolLabelKey); pools["heavy"] != 2 {
		t.Errorf("the pools are %v", pools)
	}
}

// OtherNodeClass and otherBackend are a second kind of platform.
type OtherNodeClass struct{ v1alpha1.AzureNodeClass }

func (c *OtherNodeClass) DeepCopyObject() runtime.Object { return &OtherNodeClass{*c.DeepCopy()} }

type otherBackend struct{ *backendfake.Backend }

func (otherBackend) NewNodeClass() backend.NodeClass { return &OtherNodeClass{} }

func TestEachKindOfNodeClassHasItsOwnSizesAndQuotas(t *testing.T) {
	scheme.Scheme.AddKnownTypes(schema.GroupVersion{Group: v1alpha1.Group, Version: "v1alpha1"}, &OtherNodeClass{})
	pool := plannertest.Pool("other")
	pool.Spec.Template.Spec.NodeClassRef.Kind = "OtherNodeClass"
	w := plannertest.New(t, plannertest.Pool("gpu"), pool, &OtherNodeClass{*backendfake.Class()})
	fake := backendfake.New(w.Time, backendfake.GPUSize("h1", 4, 1, 1), backendfake.GPUSize("h4", 16, 4, 9))
	polling := inventory.Options{Poll: w.Resync, IdlePoll: w.Resync, MaxBackoff: w.MaxBackoff, UserFreeze: func(context.Context) string { return "" }}
	other := platform.New(otherBackend{fake}, w.Time, polling, offerings.Options{})
	w.Must(other.Inventory.SafeToActNow(w.Ctx))
	w.Wire(w.Platform, other)

	// Both back ends have a quota of the same name. Counted together, the planned claims would exceed either.
	w.Fake.SetQuota("N", 0, 32)
	fake.SetQuota("N", 0, 16)
	w.Submit(4, 1, 2, selecting(karpv1.NodePoolLabelKey, "gpu"))
	w.Submit(4, 1, 2, selecting(karpv1.NodePoolLabelKey, "other"))
	expect(t, w, "4 g1, 4 h1", "")
}
