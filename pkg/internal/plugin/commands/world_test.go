package commands_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/publish"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/unserved"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	bf "github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/commands"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/store"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// world is a cluster with the fake back end's sizes, and the ready NodePool "general".
// A test edits its objects, and the plug-in sees them through the real publisher.
type world struct {
	*testenv.World
	t       *testing.T
	pool    *karpv1.NodePool
	class   *v1alpha1.AzureNodeClass
	lease   *coordinationv1.Lease
	objects []client.Object
	// otherPlatforms are served beside the fake one.
	otherPlatforms platform.Set
	// forbidden names the kinds that the user may not read.
	forbidden []string
	// unlisted means that the controller has never listed the platform.
	unlisted bool
	// editSnapshot, if set, changes what was published.
	editSnapshot func(*snapshot.Snapshot)
}

func newWorld(t *testing.T) *world {
	w := &world{World: testenv.New(t), t: t, class: bf.Class()}
	w.Time.Step(time.Hour)
	w.lease = &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "scaler", Name: "joiner"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("a"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(w.Time.Now()))},
	}
	w.add(w.class, w.lease)
	w.pool = w.addPool("general")
	return w
}

func (w *world) platforms() platform.Set {
	return append(platform.Set{w.Platform}, w.otherPlatforms...)
}

func (w *world) add(objects ...client.Object) { w.objects = append(w.objects, objects...) }

func (w *world) ago(d time.Duration) metav1.Time { return metav1.NewTime(w.Time.Now().Add(-d)) }

// set gives an object a condition that has held for a minute.
func (w *world) set(object status.Object, conditionType string, value metav1.ConditionStatus, reason, message string) {
	others := lo.Reject(object.GetConditions(), func(c status.Condition, _ int) bool { return c.Type == conditionType })
	object.SetConditions(append(others, status.Condition{Type: conditionType, Status: value, Reason: reason, Message: message, LastTransitionTime: w.ago(time.Minute)}))
}

func (w *world) addPool(name string) *karpv1.NodePool {
	pool := bf.Pool(name, bf.Require(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeReserved))
	pool.Spec.Disruption = karpv1.Disruption{
		ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmpty, ConsolidateAfter: karpv1.MustParseNillableDuration("0s"), Budgets: []karpv1.Budget{{Nodes: "10%"}},
	}
	w.set(pool, status.ConditionReady, "True", "Ready", "")
	w.add(pool)
	return pool
}

// addClaim adds a claim for a "gpu" machine that has got as far as the conditions say.
func (w *world) addClaim(name string, conditions ...string) *karpv1.NodeClaim {
	claim := bf.ClaimOf(w.pool, name)
	claim.CreationTimestamp = w.ago(3 * time.Minute)
	claim.Labels = lo.Assign(claim.Labels, map[string]string{
		corev1.LabelInstanceTypeStable: "gpu", corev1.LabelTopologyZone: "west-1", karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand,
		v1alpha1.LabelInstanceGPUCount: "1", v1alpha1.LabelInstanceGPUName: "t4",
	})
	claim.Annotations[v1alpha1.AnnotationHourlyPrice] = "3"
	claim.Status.ProviderID, claim.Status.Allocatable = bf.ProviderID(backend.MachineID("m-"+name)), bf.Resources("cpu", "4", "pods", "110", "nvidia.com/gpu", "1")
	for _, c := range conditions {
		w.set(claim, c, "True", c, "")
	}
	machine := bf.Running(name)
	machine.Size = "gpu"
	w.Fake.Put(machine)
	w.add(claim)
	return claim
}

// addNode adds a claim whose node, "node-NAME", is up.
func (w *world) addNode(name string) (*karpv1.NodeClaim, *corev1.Node) {
	claim := w.addClaim(name, karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized)
	node := bf.Node(name, corev1.ConditionTrue)
	node.Labels[karpv1.NodePoolLabelKey], node.Annotations = w.pool.Name, map[string]string{}
	claim.Status.NodeName, node.Status.Allocatable = node.Name, claim.Status.Allocatable.DeepCopy()
	w.add(node)
	return claim, node
}

// addPod adds a pod on the node, or an unschedulable one if that is nil.
func (w *world) addPod(name string, node *corev1.Node, requests ...string) *corev1.Pod {
	pod := bf.Pod(name, lo.CoalesceOrEmpty(node, &corev1.Node{}))
	pod.Labels, pod.Annotations = map[string]string{"app": name}, map[string]string{}
	pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: bf.Resources(requests...)}}}
	if node == nil {
		pod.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}}
	}
	w.add(pod)
	return pod
}

func (w *world) addEvent(object client.Object, age time.Duration, reason, message string) *corev1.Event {
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("event-", len(w.objects))},
		InvolvedObject: corev1.ObjectReference{UID: object.GetUID()}, Reason: reason, Message: message, LastTimestamp: w.ago(age),
	}
	w.add(event)
	return event
}

func (w *world) soldOut(size, zone string, d time.Duration) {
	_ = w.Types.Avoid(&backend.CapacityError{Cause: backend.Cause{Reason: backend.ReasonSoldOut, Detail: "there is no " + size}, Scope: backend.Scope{Size: size, Zone: zone}, For: d})
}

func (w *world) upgrading() {
	w.Fake.Turn(func(k *bf.Knobs) { k.DeletionFreeze = "the cluster is Upgrading" })
	w.Pass(0)
}

// onHosts replaces the catalogue with one like libvirt's: host "a" has two cards, and host "b" cannot be reached.
func (w *world) onHosts(cardsUsed int64) {
	w.Fake.EditCatalog(func(in *backend.Inspection) {
		size := bf.GPUSize("gpu", 4, 1, 0)
		size.Offerings = []backend.Offering{
			{Zone: "a", CapacityType: karpv1.CapacityTypeReserved, Reservation: "a.1", Draws: []backend.QuotaUse{{Quota: "a/gpus", Amount: 1}, {Quota: "a/cpus", Amount: 4}}},
			{Zone: "b", CapacityType: karpv1.CapacityTypeReserved, Reservation: "b.1", Closed: &backend.Cause{Reason: "HostUnreachable", Detail: "host b does not answer"}},
		}
		in.Sizes, in.Quotas = []backend.Size{size}, map[string]backend.Quota{
			"a/gpus": {Used: cardsUsed, Limit: 2, Name: "t4 GPUs on host a", Reason: "HostFull", Remedy: "add a host"},
			"a/cpus": {Used: 8, Limit: 64, Name: "CPUs on host a", Reason: "HostFull", Remedy: "add a host"},
		}
	})
}

// withDRA adds the size "dra", whose GPU is a device, and no resource.
func (w *world) withDRA() {
	w.Fake.EditCatalog(func(in *backend.Inspection) {
		size := bf.GPUSize("dra", 4, 1, 5)
		size.GPU.Plugin, size.Devices = v1alpha1.GPUPluginDRA, []backend.Device{{Name: "gpu-0"}}
		in.Sizes = append(in.Sizes, size)
	})
}

// claimGPU has the pod ask for a GPU through a ResourceClaim made from a template, and in no other way.
func (w *world) claimGPU(pod *corev1.Pod) *resourcev1.ResourceClaim {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name + "-gpu"}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "gpu.nvidia.com"}}}
	delete(pod.Spec.Containers[0].Resources.Requests, "nvidia.com/gpu")
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("one-gpu")}}
	pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "gpu", ResourceClaimName: new(claim.Name)}}
	w.add(claim)
	return claim
}

// mapStore is the store's ConfigMap.
type mapStore struct{ corev1.ConfigMap }

func (s *mapStore) Load(_ context.Context, key string) ([]byte, error) {
	return store.Unpack(&s.ConfigMap, key)
}

func (s *mapStore) Save(_ context.Context, key string, value []byte) error {
	s.BinaryData = map[string][]byte{key + ".gz": store.Pack(value)}
	return nil
}

// cluster returns an API server with the world's objects, and what the controller would publish.
func (w *world) cluster() client.WithWatch {
	byName := func(o client.Object) []string { return []string{o.GetName()} }
	c := fake.NewClientBuilder().WithObjectTracker(clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())).
		WithObjects(lo.Map(w.objects, func(o client.Object, _ int) client.Object { return o.DeepCopyObject().(client.Object) })...).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.Node{}, platform.NodeMachineField, platform.Set{w.Platform}.IndexNode).
		WithIndex(&corev1.Event{}, "involvedObject.uid", func(o client.Object) []string { return []string{string(o.(*corev1.Event).InvolvedObject.UID)} }).
		WithIndex(&coordinationv1.Lease{}, metav1.ObjectNameField, byName).WithIndex(&corev1.ConfigMap{}, metav1.ObjectNameField, byName).
		Build()
	if !w.unlisted {
		w.Pass(0)
	}
	s := &mapStore{}
	s.Namespace, s.Name = w.lease.Namespace, store.Name
	watcher := &unserved.Controller{Client: c, Recorder: w, Platforms: w.platforms()}
	publisher := publish.Controller{Client: c, Store: s, Platforms: w.platforms(), Clock: w.Time, Unserved: watcher.Found}
	publisher.Settings.LeaderElection = true
	w.Must(errors.Join(watcher.Check(w.t.Context()), publisher.Publish(w.t.Context())))
	if w.editSnapshot != nil {
		published := lo.Must(snapshot.Decode(lo.Must(s.Load(w.t.Context(), snapshot.Key)), w.Time))
		w.editSnapshot(published)
		data, _, err := snapshot.Encode(*published, snapshot.Budget)
		w.Must(errors.Join(err, s.Save(w.t.Context(), snapshot.Key, data)))
	}
	w.Must(c.Create(w.t.Context(), &s.ConfigMap))

	deny := func(object any) error {
		if kind := strings.TrimSuffix(reflect.TypeOf(object).Elem().Name(), "List"); lo.Contains(w.forbidden, kind) {
			return apierrors.NewForbidden(schema.GroupResource{Resource: kind}, "", errors.New("no right"))
		}
		return nil
	}
	return interceptor.NewClient(c, interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key types.NamespacedName, object client.Object, options ...client.GetOption) error {
			if err := deny(object); err != nil {
				return err
			}
			return c.Get(ctx, key, object, options...)
		},
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if err := deny(list); err != nil {
				return err
			}
			return c.List(ctx, list, options...)
		},
	})
}

type result struct {
	code           int
	stdout, stderr string
}

func (w *world) env(streams genericiooptions.IOStreams) *session.Env {
	// The developer's own context must not choose the namespace.
	w.t.Setenv("KUBECONFIG", w.t.TempDir()+"/none")
	env := session.NewEnv(streams)
	env.Kube, env.Clock = w.cluster(), w.Time
	return env
}

func (w *world) run(args ...string) result {
	var stdout, stderr bytes.Buffer
	env := w.env(genericiooptions.IOStreams{Out: &stdout, ErrOut: &stderr})
	code := commands.Run(w.t.Context(), env, append([]string{"kubectl-joiner"}, args...))
	return result{code, stdout.String(), stderr.String()}
}

func decode[T any](t *testing.T, r result) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(r.stdout), &value); err != nil {
		t.Fatalf("%v in %+v", err, r)
	}
	return value
}

// wantText takes a text that starts on a line of its own.
func wantText(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.TrimPrefix(want, "\n"), got); diff != "" {
		t.Errorf("got\n%s\n(-want +got):\n%s", got, diff)
	}
}

func wantJSON(t *testing.T, r result, want string) {
	t.Helper()
	if diff := cmp.Diff(decode[any](t, result{stdout: want}), decode[any](t, r)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
