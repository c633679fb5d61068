package simulate

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/dynamicresources/deviceallocation"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/joiner-dev/joiner/pkg/internal/planning/planner"
)

// world is the copy of a cluster, with the controller's parts that plan for it.
type world struct {
	Question
	store   *store
	catalog *catalog
	// pools are all NodePools by name, and closed says why some of them can launch nothing.
	pools     []*karpv1.NodePool
	closed    map[string]error
	workloads []*workload
	// finished has the cluster's pods that have ended. They take no room, so the store lacks them.
	finished map[client.ObjectKey]*corev1.Pod

	state   *state.Cluster
	core    *provisioning.Provisioner
	planner *planner.Planner

	// machines are the new ones, by their Node's name.
	machines map[string]*Machine
	// placed has a pod's Node, and refused what was last said against a pod.
	placed  map[types.UID]string
	refused map[types.UID]error
	notes   []string
	serial  int
}

func newWorld(q Question) (*world, error) {
	w := &world{
		Question: q, store: newStore(), closed: map[string]error{}, finished: map[client.ObjectKey]*corev1.Pod{},
		machines: map[string]*Machine{}, placed: map[types.UID]string{}, refused: map[types.UID]error{},
	}
	var pods []*corev1.Pod
	if w.offline() {
		w.catalog = newCatalog(nil)
		w.assumeAKS()
	} else {
		w.catalog = newCatalog(q.Cluster.Snapshot)
		for _, obj := range q.Cluster.Objects {
			if pod, isPod := obj.(*corev1.Pod); !isPod {
				w.store.put(obj)
			} else if podutils.IsTerminal(pod) {
				w.finished[client.ObjectKeyFromObject(pod)] = pod
			} else {
				pods = append(pods, pod)
			}
		}
	}
	for i, p := range w.catalog.Platforms {
		if p.Hold != "" {
			w.note("launches wait at present, because %s; this is the plan for afterwards", p.Hold)
			w.catalog.Platforms[i].Hold = ""
		}
	}
	w.applyObjects()
	w.openPools()
	if err := w.applyWorkloads(pods); err != nil {
		return nil, err
	}
	w.provisionOnDemand()
	return w, nil
}

func (w *world) offline() bool { return w.Cluster == nil }

func (w *world) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(w.notes, note) {
		w.notes = append(w.notes, note)
	}
}

// newUID counts, because core orders like pods by their UIDs, and a plan should not change from run to run.
func (w *world) newUID() types.UID {
	w.serial++
	return types.UID(fmt.Sprintf("planned-%07d", w.serial))
}

// start does what core's informers do.
func (w *world) start(ctx context.Context) error {
	w.state = state.NewCluster(w.Clock, w.store, w.catalog)
	for _, claim := range all[*karpv1.NodeClaim](w.store) {
		w.state.UpdateNodeClaim(claim)
	}
	for _, node := range all[*corev1.Node](w.store) {
		if err := w.state.UpdateNode(ctx, node); err != nil {
			return fmt.Errorf("counting the pods of node %s: %w", node.Name, err)
		}
	}
	for _, pod := range all[*corev1.Pod](w.store) {
		// A pod may outlive its Node.
		if err := w.state.UpdatePod(ctx, pod); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("counting pod %s: %w", client.ObjectKeyFromObject(pod), err)
		}
	}
	for _, set := range all[*appsv1.DaemonSet](w.store) {
		if err := w.state.UpdateDaemonSet(ctx, set); err != nil {
			return fmt.Errorf("counting DaemonSet %s: %w", client.ObjectKeyFromObject(set), err)
		}
	}
	if !w.offline() {
		for _, standIn := range w.Cluster.Daemons.StandIns(lo.FromSlicePtr(all[*appsv1.DaemonSet](w.store))) {
			w.store.put(&standIn)
		}
	}
	devices := deviceallocation.NewController(w.store)
	devices.Hydrate(ctx)

	// Core does not look at existing nodes unless some dynamic pool is ready. This one has no sizes.
	inert := newPool("(none)", "")
	setReady(inert, true)
	w.store.put(inert)

	w.core = provisioning.NewProvisioner(w.store, silence{}, w.catalog, w.state, w.Clock, devices, nil)
	w.planner = &planner.Planner{Options: w.catalog.Settings.Split, Client: w.store, Cluster: w.state, Catalog: w.catalog, Clock: w.Clock}
	return nil
}

type silence struct{}

func (silence) Publish(...events.Event) {}
