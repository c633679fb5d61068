package backendfake

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// ReservedLabel is the node label that the platform keeps for itself.
const ReservedLabel = "fake.example/reserved"

var (
	// Epoch is where fake clocks start.
	Epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	// SpotTaint is forced on spot nodes.
	SpotTaint = corev1.Taint{Key: "fake.example/spot", Value: "true", Effect: corev1.TaintEffectNoSchedule}
)

// ProviderID is that of a machine's Node.
func ProviderID(id backend.MachineID) string { return "fake://" + string(id) }

// Size has 4 GiB for each vCPU, and draws on the quota "D". It is sold in
// west-1 and west-2: on demand at the price, and as spot at a quarter of it.
func Size(name string, cpus int64, price float64) backend.Size { return size(name, "D", cpus, price) }

// GPUSize is Size with T4s, and draws on the quota "N".
func GPUSize(name string, cpus, gpus int64, price float64) backend.Size {
	s := size(name, "N", cpus, price)
	s.GPU = backend.GPU{Count: gpus, Manufacturer: backend.NVIDIA, Name: "t4", MemoryMiB: 16384}
	return s
}

func size(name, family string, cpus int64, price float64) backend.Size {
	s := backend.Size{
		Name: name, Family: family, Arch: "amd64", CPUs: cpus, MemoryMiB: cpus * 4096,
		Capacity: Resources("cpu", fmt.Sprint(cpus), "memory", fmt.Sprint(4*cpus, "Gi"), "ephemeral-storage", "100Gi", "pods", "110"),
		Reserved: Resources("cpu", "100m", "memory", "924Mi"),
		Eviction: Resources("memory", "100Mi", "ephemeral-storage", "10Gi"),
	}
	for _, zone := range []string{"west-1", "west-2"} {
		s.Offerings = append(s.Offerings,
			backend.Offering{Zone: zone, CapacityType: karpv1.CapacityTypeOnDemand, Price: price, Draws: []backend.QuotaUse{{Quota: family, Amount: cpus}}},
			backend.Offering{Zone: zone, CapacityType: karpv1.CapacityTypeSpot, Price: price / 4, Draws: []backend.QuotaUse{{Quota: "spot", Amount: cpus}}, Taints: []corev1.Taint{SpotTaint}},
		)
	}
	return s
}

// Resources takes names and quantities in turn.
func Resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

// Running returns the machine of Claim(claim): an on-demand "small" in west-1.
func Running(claim string) backend.Machine {
	return backend.Machine{
		ID: backend.MachineID("m-" + claim), Group: backend.Group("m-" + claim), Owner: backend.Owner{UID: types.UID(claim), Name: claim}, State: backend.Running,
		Size: "small", Zone: "west-1", CapacityType: karpv1.CapacityTypeOnDemand,
	}
}

// Class returns the empty NodeClass that Pool and Claim refer to.
func Class() *v1alpha1.AzureNodeClass { return &v1alpha1.AzureNodeClass{ObjectMeta: meta("default")} }

// Requirement is one of a pool's or a claim's.
type Requirement = karpv1.NodeSelectorRequirementWithMinValues

// Require returns a requirement.
func Require(key string, op corev1.NodeSelectorOperator, values ...string) Requirement {
	return Requirement{Key: key, Operator: op, Values: values}
}

// Pool returns a dynamic NodePool.
func Pool(name string, requirements ...Requirement) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: meta(name)}
	pool.Spec.Template.Spec.NodeClassRef, pool.Spec.Template.Spec.Requirements = classRef(), requirements
	return pool
}

// Claim returns a NodeClaim of no pool. Its UID is its name.
func Claim(name string, requirements ...Requirement) *karpv1.NodeClaim {
	return &karpv1.NodeClaim{ObjectMeta: meta(name), Spec: karpv1.NodeClaimSpec{NodeClassRef: classRef(), Requirements: requirements}}
}

// ClaimOf returns a NodeClaim as the pool would make it.
func ClaimOf(pool *karpv1.NodePool, name string) *karpv1.NodeClaim {
	claim := Claim(name, pool.Spec.Template.Spec.Requirements...)
	claim.Spec.Taints = pool.Spec.Template.Spec.Taints
	claim.Labels = map[string]string{karpv1.NodePoolLabelKey: pool.Name}
	claim.Annotations = map[string]string{karpv1.NodePoolHashAnnotationKey: pool.Annotations[karpv1.NodePoolHashAnnotationKey]}
	claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodePool", Name: pool.Name, UID: pool.UID}}
	return claim
}

// Node returns the registered Node of Running(claim).
func Node(claim string, ready corev1.ConditionStatus) *corev1.Node {
	node := &corev1.Node{ObjectMeta: meta("node-" + claim), Spec: corev1.NodeSpec{ProviderID: ProviderID(Running(claim).ID)}}
	node.Labels = map[string]string{v1alpha1.LabelNodeClaimUID: claim, karpv1.NodeClassLabelKey(classRef().GroupKind()): Class().Name}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}
	return node
}

// Pod returns a user's pod that runs on the Node.
func Pod(name string, node *corev1.Node) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: meta(name), Spec: corev1.PodSpec{NodeName: node.Name}, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
	pod.Namespace = "default"
	return pod
}

func meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, UID: types.UID(name), Generation: 1, CreationTimestamp: metav1.NewTime(Epoch)}
}

func classRef() *karpv1.NodeClassReference {
	return &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: "AzureNodeClass", Name: Class().Name}
}
