package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/object"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
	"github.com/joiner-dev/joiner/pkg/internal/shared/install/crds"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/version"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

var (
	now     = backendfake.Epoch
	allCRDs = lo.Must(crds.All())
)

// world is an installation with one pool of GPU machines. A test breaks one thing in it.
type world struct {
	cluster
	crds       map[string]*apiextensionsv1.CustomResourceDefinition
	controller *appsv1.Deployment
	class      backend.NodeClass
	inspection backend.Inspection
	pool       *karpv1.NodePool
	plugin     *appsv1.DaemonSet
	others     []client.Object
	kinds      *meta.DefaultRESTMapper
	// bare is what is published when there is no class.
	bare snapshot.Platform
	// denied is a resource that the controller may not touch.
	denied string
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func running(image string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}}
}

func deployment(namespace, name, image string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named(namespace, name), Spec: appsv1.DeploymentSpec{Template: running(image)}}
}

func controllerIn(namespace string, args ...string) *appsv1.Deployment {
	d := deployment(namespace, "joiner", "example.com/joiner")
	d.Labels, d.Spec.Template.Spec.Containers[0].Args = controllerLabels, args
	return d
}

func healthy() *world {
	w := &world{
		cluster:    cluster{Clock: clocktesting.NewFakeClock(now), Joiner: session.Joiner{Namespace: "joiner", Liveness: session.Running, Snapshot: &snapshot.Snapshot{Controller: version.Version}}},
		crds:       map[string]*apiextensionsv1.CustomResourceDefinition{},
		controller: controllerIn("joiner"),
		class:      backendfake.Class(),
		inspection: backend.Inspection{Sizes: []backend.Size{backendfake.GPUSize("gpu", 4, 1, 3), backendfake.GPUSize("big", 16, 4, 12)}},
		pool:       backendfake.Pool("gpus"),
		plugin:     &appsv1.DaemonSet{ObjectMeta: named("gpu", "plugin"), Spec: appsv1.DaemonSetSpec{Template: running("example.com/nvidia/k8s-device-plugin:1")}},
		kinds:      meta.NewDefaultRESTMapper([]schema.GroupVersion{{Group: "nvidia.com", Version: "v1"}, {Group: "karpenter.azure.com", Version: "v1"}}),
	}
	for _, crd := range allCRDs {
		crd = crd.DeepCopy()
		crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue}}
		w.crds[crd.Name] = crd
	}
	w.gpusBy(v1alpha1.GPUPluginExternal)
	w.set(status.ConditionReady, metav1.ConditionTrue, "")
	w.set(v1alpha1.ConditionRightsGranted, metav1.ConditionTrue, "")
	return w
}

func (w *world) onLibvirt(hosts ...v1alpha1.HostStatus) {
	class := &v1alpha1.LibvirtNodeClass{ObjectMeta: backendfake.Class().ObjectMeta}
	class.Status.Conditions, class.Status.Hosts = w.class.GetConditions(), hosts
	w.class, w.pool.Spec.Template.Spec.NodeClassRef.Kind = class, "LibvirtNodeClass"
	for _, size := range w.inspection.Sizes {
		for i := range size.Offerings {
			size.Offerings[i].Reservation = size.Name
		}
	}
}

func (w *world) set(conditionType string, value metav1.ConditionStatus, message string) {
	others := slices.DeleteFunc(w.class.GetConditions(), func(c status.Condition) bool { return c.Type == conditionType })
	w.class.SetConditions(append(others, status.Condition{Type: conditionType, Status: value, Message: message, ObservedGeneration: 1}))
}

func (w *world) gpusBy(plugin string) {
	for i := range w.inspection.Sizes {
		w.inspection.Sizes[i].GPU.Plugin = plugin
	}
}

func (w *world) quota(limit int64) {
	w.inspection.Quotas = map[string]backend.Quota{"N": {Limit: limit, Name: "N vCPUs", Reason: "QuotaExceeded", Remedy: "ask for more"}}
}

func (w *world) add(objects ...client.Object) { w.others = append(w.others, objects...) }

func (w *world) addNode(age time.Duration, gpus string) {
	node := backendfake.Node("a", corev1.ConditionTrue)
	node.CreationTimestamp = metav1.NewTime(now.Add(-age))
	node.Labels = map[string]string{karpv1.NodePoolLabelKey: "gpus", v1alpha1.LabelGPUPlugin: "external", v1alpha1.LabelInstanceGPUManufacturer: backend.NVIDIA}
	node.Status.Allocatable = backendfake.Resources("nvidia.com/gpu", gpus)
	w.add(node)
}

func (w *world) addCrashingPod() {
	pod := &corev1.Pod{ObjectMeta: named("joiner", "joiner-1")}
	pod.Labels = controllerLabels
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{LastTerminationState: corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{ExitCode: 2, Message: "starting\njoiner: bad flag\n"},
	}}}
	w.add(pod)
}

func (w *world) outdate(name string) *apiextensionsv1.CustomResourceDefinition {
	delete(w.crds[name].Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "limits")
	return w.crds[name]
}

func (w *world) build() cluster {
	objects := slices.Concat(w.others, []client.Object{w.controller, w.class, w.pool, w.plugin})
	for _, crd := range w.crds {
		objects = append(objects, crd)
	}
	byName := func(o client.Object) []string { return []string{o.GetName()} }
	w.Client = fake.NewClientBuilder().WithObjectTracker(clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())).
		WithObjects(lo.Reject(objects, func(o client.Object, _ int) bool { return lo.IsNil(o) })...).WithRESTMapper(w.kinds).
		WithIndex(&coordinationv1.Lease{}, metav1.ObjectNameField, byName).WithIndex(&corev1.ConfigMap{}, metav1.ObjectNameField, byName).
		WithInterceptorFuncs(interceptor.Funcs{Create: func(_ context.Context, _ client.WithWatch, obj client.Object, _ ...client.CreateOption) error {
			review := obj.(*authorizationv1.SubjectAccessReview)
			review.Status.Allowed = review.Spec.ResourceAttributes.Resource != w.denied
			return nil
		}}).Build()
	w.Snapshot.Platforms = []snapshot.Platform{w.bare}
	if w.class != nil {
		w.Snapshot.Platforms = []snapshot.Platform{{ClassKind: object.GVK(w.class).GroupKind(), State: offerings.State{
			Classes: []offerings.ClassState{{Name: "default", UID: "default", Generation: 1, Inspection: w.inspection}},
		}}}
	}
	w.Snapshot.Restore(w.Clock)
	return w.cluster
}

type scenario struct {
	change func(*world)
	want   Status
	// says is in the message or the remedy.
	says string
}

func expect(t *testing.T, check string, scenarios map[string]scenario) {
	for name, tc := range scenarios {
		t.Run(name, func(t *testing.T) {
			w := healthy()
			tc.change(w)
			all := w.build().examine(t.Context())
			for _, f := range all {
				if f.Status != Pass && f.Status != Skipped && f.Remedy == "" {
					t.Errorf("no remedy: %+v", f)
				}
			}
			got := lo.Filter(all, func(f Finding, _ int) bool { return f.Check == check })
			if check == "platform" && tc.want == Warn && len(got) > 0 && got[0].Status == Pass {
				got = got[1:] // A warning leaves the credentials good.
			}
			if len(got) != 1 || got[0].Status != tc.want || !strings.Contains(got[0].Message+" => "+got[0].Remedy, tc.says) {
				t.Errorf("got %+v, want one %s with %q", got, tc.want, tc.says)
			}
		})
	}
}

func TestAHealthyInstallationPassesEveryCheck(t *testing.T) {
	onLibvirt := healthy()
	onLibvirt.onLibvirt(v1alpha1.HostStatus{State: "Ready"}, v1alpha1.HostStatus{State: "Maintenance", Message: "m"}, v1alpha1.HostStatus{State: "Preparing", Message: "p"})
	for _, w := range []*world{healthy(), onLibvirt} {
		if got := w.build().examine(t.Context()); len(got) != 7 || slices.ContainsFunc(got, func(f Finding) bool { return f.Status != Pass }) {
			t.Errorf("%T: got %+v", w.class, got)
		}
	}
}

func TestWhatCannotBeReadDoesNotPass(t *testing.T) {
	c, refusal := healthy().build(), apierrors.NewForbidden(corev1.Resource("things"), "", errors.New("no"))
	c.Liveness, c.Snapshot, c.SnapshotErr = session.Unknown, nil, refusal
	c.Client = interceptor.NewClient(c.Client.(client.WithWatch), interceptor.Funcs{
		Get: func(context.Context, client.WithWatch, client.ObjectKey, client.Object, ...client.GetOption) error {
			return refusal
		},
		List: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) error { return refusal },
	})
	for _, c.Namespace = range []string{"joiner", ""} {
		if got := c.examine(t.Context()); len(got) != 7 || slices.ContainsFunc(got, func(f Finding) bool { return f.Status != Unknown || f.Remedy == "" }) {
			t.Errorf("with the namespace %q: got %+v", c.Namespace, got)
		}
	}
}
