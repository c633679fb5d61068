package offerings

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/coreconfig"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

const allOnDemand = "large/west-1 large/west-2 small/west-1 small/west-2"

func TestAShortageClosesItsScopeToAllForATime(t *testing.T) {
	for name, tc := range map[string]struct {
		scope backend.Scope
		want  string
	}{
		"offering":      {backend.Scope{Size: "small", Zone: "west-1", CapacityType: "on-demand"}, "large/west-1 large/west-2 small/west-2"},
		"size":          {backend.Scope{Size: "small"}, "large/west-1 large/west-2"},
		"capacity type": {backend.Scope{CapacityType: "spot"}, allOnDemand},
		"quota":         {backend.Scope{Draw: backend.QuotaUse{Quota: "D", Amount: 8}}, "small/west-1 small/west-2"},
		"everything":    {backend.Scope{}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, small(), large())
			r.wantOpen(pool(), allOnDemand)
			cause := r.Block(r.class, ForNodePool(backendfake.Pool("other")), fmt.Errorf("launching, %w", soldOut(tc.scope)))
			if diff := cmp.Diff(&backend.Cause{Reason: "SoldOut", Detail: "sold out", Until: backendfake.Epoch.Add(3 * time.Minute), Temporary: true}, cause); diff != "" {
				t.Error(diff)
			}
			r.time.Step(3*time.Minute - 1)
			r.wantOpen(pool(), tc.want)
			r.time.Step(1)
			r.wantOpen(pool(), allOnDemand)
		})
	}
}

func TestAPassingErrorClosesNothing(t *testing.T) {
	r := newRig(t, small(), large())
	if cause := r.Block(r.class, ForNodePool(pool()), backendfake.ErrOutage); cause != nil {
		t.Errorf("got the cause %v", cause)
	}
	r.wantOpen(pool(), allOnDemand)
}

// pause is how long the requester now has to wait.
func (r *rig) pause(c Requester) time.Duration {
	start := r.time.Now()
	for range 1000 {
		if _, err := r.Choose(r.class, c); err == nil {
			break
		}
		r.time.Step(10 * time.Second)
	}
	return r.time.Since(start)
}

func TestTheLengthOfABlock(t *testing.T) {
	r, brief := newRig(t, small()), soldOut(backend.Scope{})
	brief.For = time.Second
	_ = r.Avoid(soldOut(backend.Scope{}))
	_ = r.Avoid(brief)
	if got := r.pause(ForNodePool(pool())); got != 3*time.Minute {
		t.Errorf("a brief block cut a longer one to %s", got)
	}
	r.opts.CapacityBlock = 20 * time.Second
	_ = r.Avoid(soldOut(backend.Scope{}))
	if got := r.pause(ForNodePool(pool())); got != 20*time.Second {
		t.Errorf("the block lasted %s, and not as set", got)
	}
}

func TestFreedQuotaLiftsOnlyBlocksOverQuota(t *testing.T) {
	r := newRig(t, small(), large())
	_ = r.Avoid(soldOut(backend.Scope{Draw: backend.QuotaUse{Quota: "D"}}))
	_ = r.Avoid(soldOut(backend.Scope{Size: "large"}))
	r.wantOpen(pool(), "")
	r.QuotaFreed()
	r.wantOpen(pool(), "small/west-1 small/west-2")
}

func TestARefusalHoldsUpOnlyItsPool(t *testing.T) {
	for name, lift := range map[string]func(*rig, *karpv1.NodePool){
		"time":               func(r *rig, _ *karpv1.NodePool) { r.time.Step(5 * time.Minute) },
		"an edit of a class": func(r *rig, _ *karpv1.NodePool) { r.class.Generation++ },
		"an edit of a pool": func(_ *rig, p *karpv1.NodePool) {
			p.Annotations = map[string]string{karpv1.NodePoolHashAnnotationKey: "edited"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, p := newRig(t, small(), large()), pool()
			_ = r.Block(r.class, ForNodeClaim(backendfake.ClaimOf(p, "a")), &backend.ConfigError{Cause: backend.Cause{Reason: "TagRefused"}})
			r.wantOpen(p, "")
			r.wantOpen(backendfake.Pool("other"), allOnDemand)
			if got := r.outcome(ForNodeClaim(backendfake.Claim("standalone"))); got != "small" {
				t.Errorf("a claim of no pool got %s", got)
			}
			if cause := r.Refusal(r.class); cause == nil || cause.Reason != "TagRefused" {
				t.Errorf("the class shows %v", cause)
			}
			lift(r, p)
			r.wantOpen(p, allOnDemand)
		})
	}
}

func TestARefusalOfOneSizeLeavesTheOthers(t *testing.T) {
	r := newRig(t, small(), large())
	_ = r.Block(r.class, ForNodePool(pool()), &backend.ConfigError{Size: "small"})
	r.wantOpen(pool(), "large/west-1 large/west-2")
}

func (r *rig) fail(c Requester, claim, size string) {
	m := backendfake.Running(claim)
	m.Size = size
	// A reconciler may report one failure many times.
	r.NodeFailed(r.class, c, m, "no GPU")
	r.NodeFailed(r.class, c, m, "no GPU")
}

func TestFailingNodesBackOff(t *testing.T) {
	r, c := newRig(t, small(), large()), ForNodePool(pool())
	var minutes []float64
	fail := func(times int) {
		for range times {
			r.fail(c, fmt.Sprint(len(minutes)), "small")
			minutes = append(minutes, r.pause(c).Minutes())
		}
	}
	fail(3)
	// Neither an older node nor one of the other kind proves anything.
	r.NodeWorks(c, false, backendfake.Epoch)
	r.NodeWorks(c, true, r.time.Now())
	fail(3)
	r.NodeWorks(c, false, r.time.Now())
	fail(2)
	r.class.Generation++
	fail(1)
	if diff := cmp.Diff([]float64{0, 2, 4, 8, 10, 10, 0, 2, 0}, minutes); diff != "" {
		t.Error(diff)
	}
}

func TestFailingGPUNodesHoldUpNoOthers(t *testing.T) {
	r, c := newRig(t, small(), gpu(), backendfake.GPUSize("gpu8", 64, 8, 30)), ForNodePool(pool())
	r.fail(c, "a", "gpu")
	r.wantOpen(pool(), "gpu8/west-1 gpu8/west-2 small/west-1 small/west-2")
	r.fail(c, "b", "gpu")
	r.wantOpen(pool(), "small/west-1 small/west-2")
	if got := r.outcome(ForNodePool(backendfake.Pool("other", in(sizeKey, "gpu")))); got != "gpu" {
		t.Errorf("another pool got %s", got)
	}
}

func TestFailedMachineGoesBeforeItsSuccessorComes(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"it is deleted": func(r *rig) {
			r.machines.machine = ""
			r.wantOpen(pool(in(sizeKey, "gpu8")), "small/west-1 small/west-2")
			r.time.Step(coreconfig.FailedReplacementDelay)
		},
		"its delete is stuck": func(r *rig) { r.time.Step(maxDeleteWait) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, small(), gpu(), backendfake.GPUSize("gpu8", 64, 8, 30))
			p := pool(in(sizeKey, "gpu8"))
			r.machines.machine = string(backendfake.Running("a").ID)
			r.fail(ForNodePool(p), "a", "gpu")
			r.wantOpen(p, "small/west-1 small/west-2")
			end(r)
			if got := r.outcome(ForNodePool(p)); got != "gpu8" {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestNodesThatFailTogetherCountOnce(t *testing.T) {
	r, c := newRig(t, small(), large()), ForNodePool(pool())
	c.created = r.time.Now()
	r.time.Step(time.Minute)
	for i := range 10 {
		r.fail(c, fmt.Sprint(i), "small")
	}
	r.wantOpen(pool(), "large/west-1 large/west-2")
}

func TestPlatformHoldClosesEverything(t *testing.T) {
	r := newRig(t, small())
	r.wantOpen(pool(), "small/west-1 small/west-2")
	r.machines.hold = "it is upgrading"
	r.wantOpen(pool(), "")
	if got := r.outcome(ForNodePool(pool())); got != "PlatformBusy" {
		t.Errorf("got %s", got)
	}
	r.machines.hold = ""
	r.wantOpen(pool(), "small/west-1 small/west-2")
}
