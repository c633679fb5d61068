package operator

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/shared/install/preflight"
)

const fakeGroup = "fake.example"

func init() {
	v1alpha1.Register(schema.GroupVersion{Group: fakeGroup, Version: "v1"}, &FakeNodeClass{}, &FakeNodeClassList{})
}

// FakeNodeClass is a kind that nothing but this file knows.
type FakeNodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Status            v1alpha1.NodeClassStatus `json:"status,omitzero"`
}

type FakeNodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []FakeNodeClass `json:"items"`
}

func (*FakeNodeClass) Traits() v1alpha1.Traits {
	return v1alpha1.Traits{Backend: "fake", Rights: []v1alpha1.Rule{{Verbs: "get", Resource: "services"}}}
}

func (c *FakeNodeClass) NodeClassStatus() *v1alpha1.NodeClassStatus { return &c.Status }
func (c *FakeNodeClass) GetConditions() []status.Condition          { return c.Status.Conditions }
func (c *FakeNodeClass) SetConditions(all []status.Condition)       { c.Status.Conditions = all }

func (c *FakeNodeClass) StatusConditions(opts ...status.ForOption) status.ConditionSet {
	return status.NewReadyConditions(v1alpha1.ConditionSizesReady).For(c, opts...)
}

func (c *FakeNodeClass) DeepCopyObject() runtime.Object {
	return &FakeNodeClass{c.TypeMeta, *c.DeepCopy(), *c.Status.DeepCopy()}
}

func (l *FakeNodeClassList) DeepCopyObject() runtime.Object {
	out := &FakeNodeClassList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopyObject().(*FakeNodeClass))
	}
	return out
}

// fakeBackend gives the fake its own kind, in place of the AzureNodeClass that other tests use.
type fakeBackend struct{ *backendfake.Backend }

func (fakeBackend) NewNodeClass() backend.NodeClass { return &FakeNodeClass{} }
func (fakeBackend) Settings(backend.NodeClass) any  { return struct{}{} }

// fakeDefinition sells one size, which its flag names, and counts what its reconciler hears.
func fakeDefinition(fake *backendfake.Backend, heard *atomic.Int64) backend.Definition {
	var size string
	return backend.Definition{
		Class:    &FakeNodeClass{},
		AddFlags: func(fs *flag.FlagSet) { fs.StringVar(&size, "fake-size", "default", "The size on offer.") },
		New: func(backend.Env) (backend.Backend, error) {
			fake.EditCatalog(func(in *backend.Inspection) {
				in.Sizes, in.Checks = []backend.Size{backendfake.Size(size, 2, 1)}, []backend.Check{backend.Passed(v1alpha1.ConditionSizesReady)}
			})
			return fakeBackend{fake}, nil
		},
		ClaimReconcilers: func(backend.Env) map[string]reconcile.Reconciler {
			return map[string]reconcile.Reconciler{"counter": reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
				heard.Add(1)
				return reconcile.Result{}, nil
			})}
		},
	}
}

// fakeChart is what a chart would add for the back end: its CRD, and the rights on it.
func fakeChart() []client.Object {
	meta := metav1.ObjectMeta{Name: "fakenodeclasses." + fakeGroup}
	return []client.Object{
		&apiextensionsv1.CustomResourceDefinition{ObjectMeta: meta, Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: fakeGroup, Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "FakeNodeClass", Plural: "fakenodeclasses"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema:       &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			}},
		}},
		&rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{fakeGroup}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch", "patch"}}}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "joiner", Name: "joiner"}},
		},
	}
}

// The test cannot run twice in one process, because core registers its controllers' names and metrics in globals.
func TestABackEndNeedsOnlyItsLineInTheList(t *testing.T) {
	c, ctx := startBareCluster(t), t.Context()
	fake, heard, builtIn := backendfake.New(clock.RealClock{}), &atomic.Int64{}, definitions
	definitions = func() []loop.Definition {
		return append(builtIn(), loop.Definition{Definition: fakeDefinition(fake, heard)})
	}
	t.Cleanup(func() { definitions = builtIn })
	for _, obj := range fakeChart() {
		must(t, c.admin.Create(ctx, obj))
	}
	eventually(t, func() error {
		return c.admin.Create(ctx, &FakeNodeClass{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	})

	o, err := parseOptions([]string{
		"--backends=fake", "--fake-size=tiny", "--system-namespace=joiner", "--poll-interval=100ms", "--idle-poll-interval=200ms",
		"--metrics-bind-address=0", "--health-probe-bind-address=0",
	}, io.Discard)
	must(t, err)
	for _, right := range []preflight.Right{{Verb: "get", Resource: "services"}, {Verb: "patch", Resource: "fakenodeclasses.fake.example/status"}} {
		if !slices.Contains(o.features().Rights(), right) {
			t.Errorf("the controller does not ask for %+v", right)
		}
	}
	stopped := make(chan error, 1)
	go func() { stopped <- serve(o.core.ToContext(ctx), c.account, o) }()
	t.Cleanup(func() { must(t, <-stopped) })

	claim := backendfake.Claim("a", backendfake.Require(corev1.LabelArchStable, corev1.NodeSelectorOpExists))
	claim.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: fakeGroup, Kind: "FakeNodeClass", Name: "default"}
	eventually(t, func() error { return c.admin.Create(ctx, claim) })
	id := fake.LaunchID(backend.OwnerOf(claim))
	machineIs := func(want backend.State) func() error {
		return func() error {
			if m, _ := fake.Machine(id); m.State != want || m.Size != "tiny" || heard.Load() == 0 {
				return fmt.Errorf("got %+v after %d events, want a tiny machine that is %s", m, heard.Load(), want)
			}
			return nil
		}
	}
	eventually(t, machineIs(backend.Creating))
	fake.SetState(id, backend.Running)

	must(t, c.admin.Delete(ctx, claim))
	eventually(t, machineIs(backend.Deleting))
	must(t, c.admin.Get(ctx, client.ObjectKeyFromObject(claim), claim))
	fake.Remove(id)
	eventually(t, func() error {
		if err := c.admin.Get(ctx, client.ObjectKeyFromObject(claim), claim); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the claim outlives its machine"), err)
		}
		return nil
	})
}
