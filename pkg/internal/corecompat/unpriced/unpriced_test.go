package unpriced_test

import (
	"context"
	"strings"
	"testing"

	"github.com/awslabs/operatorpkg/singleton"
	"github.com/go-logr/logr/funcr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	disruptionevents "sigs.k8s.io/karpenter/pkg/controllers/disruption/events"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/state/cost"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	joiner "github.com/joiner-dev/joiner/pkg/internal/controller/provider"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/unpriced"
	bf "github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

var filter = unpriced.Filter(offerings.FromStandIn)

// newWorld sells one size at $2, and two without a price that differ by a single CPU.
func newWorld(t *testing.T, objects ...client.Object) (*testenv.World, cloudprovider.CloudProvider) {
	w := testenv.New(t, objects...)
	w.Fake.EditCatalog(func(in *backend.Inspection) {
		in.Sizes = []backend.Size{bf.Size("priced", 2, 2), bf.Size("two", 2, 0), bf.Size("three", 3, 0)}
	})
	w.Pass(0)
	return w, filter.Provider(joiner.New(w.Client, w, platform.Set{w.Platform}, nil))
}

func pricesOf(ctx context.Context, p cloudprovider.CloudProvider, pool *karpv1.NodePool) map[string]float64 {
	return lo.SliceToMap(lo.Must(p.GetInstanceTypes(ctx, pool)), func(it *cloudprovider.InstanceType) (string, float64) {
		return it.Name, it.Offerings.MostExpensive().Price
	})
}

func TestCoresCostLeavesOutUnpricedNodes(t *testing.T) {
	pool := bf.Pool("train")
	objects := []client.Object{pool}
	for _, size := range []string{"priced", "two"} {
		claim := bf.ClaimOf(pool, size)
		claim.Labels = lo.Assign(claim.Labels, map[string]string{
			corev1.LabelInstanceTypeStable: size, corev1.LabelTopologyZone: "west-1", karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand,
		})
		objects = append(objects, claim)
	}
	w, p := newWorld(t, objects...)
	tracker := cost.NewClusterCost(t.Context(), p, w.Client)
	claims := informer.NewNodeClaimController(w.Client, p, state.NewCluster(w.Time, w.Client, p), tracker)
	for _, claim := range objects[1:] {
		lo.Must(claims.Reconcile(t.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(claim)}))
	}
	if got := tracker.GetNodepoolCost(pool); got != 2 {
		t.Errorf("the pool costs $%v", got)
	}

	lo.Must(unpriced.NamePricingController(informer.NewPricingController(w.Client, p, tracker)).(singleton.Reconciler).Reconcile(t.Context()))
	if got := tracker.GetNodepoolCost(pool); got != 2 {
		t.Errorf("after the prices were read again, the pool costs $%v", got)
	}
	if got := pricesOf(t.Context(), p, pool); got["two"] <= got["priced"] || got["three"] <= got["two"] {
		t.Errorf("the scheduler gets the prices %v", got)
	}
}

func TestASavingFromAStandInIsShownAsUnknown(t *testing.T) {
	pool := bf.Pool("train")
	w, p := newWorld(t, pool)
	prices := pricesOf(t.Context(), p, pool)
	for name, tc := range map[string]struct {
		saving float64
		want   string
	}{
		"a priced node goes":               {prices["priced"], "(savings: $2.00)"},
		"an unpriced node goes":            {prices["two"], "(savings: unknown)"},
		"a priced node replaces it":        {prices["two"] - prices["priced"], "(savings: unknown)"},
		"a smaller unpriced one does that": {prices["three"] - prices["two"], "(savings: unknown)"},
	} {
		node, claim := bf.Node("a", corev1.ConditionTrue), bf.ClaimOf(pool, "a")
		command := disruption.Command{Method: &disruption.Emptiness{}, Candidates: []*disruption.Candidate{
			{StateNode: &state.StateNode{Node: node, NodeClaim: claim}, NodePool: pool, Price: tc.saving},
		}}
		w.Events = nil
		command.EmitCandidateEvents(filter.Recorder(w))
		filter.Recorder(w).Publish(disruptionevents.ConsolidationApproved(node, claim, tc.saving, 0.5, 2, tc.saving*100, 10)[0])
		var line string
		logger := filter.Logger(funcr.New(func(_, args string) { line = args }, funcr.Options{}))
		logger.WithName("disruption").WithValues("id", 1).Info("disrupting node(s)", "command", command.String(), "savings", tc.saving)

		known, score := !strings.Contains(tc.want, "unknown"), w.Events[2].Message
		if !strings.Contains(w.Events[0].Message, tc.want) || !strings.Contains(line, tc.want) || strings.Contains(line, `"savings"="unknown"`) == known ||
			strings.Contains(score, "score unknown >= threshold 0.50 (k: 2, savings unknown, disruption 10.0%)") == known {
			t.Errorf("%s: want %s, got the events %q and %q, and the line %s", name, tc.want, w.Events[0].Message, score, line)
		}
	}
}
