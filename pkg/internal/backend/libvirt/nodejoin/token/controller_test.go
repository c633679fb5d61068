package token_test

import (
	"context"
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/bootstrap"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/token"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// deletions is a client that counts successful Delete calls.
type deletions struct {
	client.Writer
	count int
	err   error
}

func (d *deletions) Delete(context.Context, client.Object, ...client.DeleteOption) error {
	if d.err == nil {
		d.count++
	}
	return d.err
}

func register(claim *karpv1.NodeClaim) {
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
}

func fail(claim *karpv1.NodeClaim) {
	claim.Annotations = map[string]string{v1alpha1.AnnotationLaunchFailure: "HostRefused: no"}
}

func setUp(t *testing.T, claim *karpv1.NodeClaim) (w *testenv.World, d *deletions, pass func() error) {
	w, d = testenv.New(t, claim), &deletions{}
	c := &token.Controller{Client: w.Client, Kind: w.ClassKind, Tokens: bootstrap.Tokens{Client: d}}
	return w, d, func() error {
		_, err := c.Reconcile(t.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(claim)})
		return err
	}
}

func TestRevokesOnceWhenNoMachineNeedsTheToken(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*karpv1.NodeClaim)
		want   int
	}{
		"joining":    {func(*karpv1.NodeClaim) {}, 0},
		"registered": {register, 1},
		"failed":     {fail, 1},
		"deleting": {func(c *karpv1.NodeClaim) {
			c.Finalizers, c.DeletionTimestamp = []string{karpv1.TerminationFinalizer}, new(metav1.NewTime(backendfake.Epoch))
		}, 1},
		"another platform's": {func(c *karpv1.NodeClaim) { register(c); c.Spec.NodeClassRef.Kind = "Other" }, 0},
	} {
		claim := backendfake.Claim("a")
		tc.change(claim)
		w, d, pass := setUp(t, claim)
		if w.Must(errors.Join(pass(), pass())); d.count != tc.want {
			t.Errorf("%s: revoked %d times, want %d", name, d.count, tc.want)
		}
	}
}

func TestRevokesAgain(t *testing.T) {
	claim := backendfake.Claim("a")
	fail(claim)
	w, d, pass := setUp(t, claim)
	want := func(count int, after string) {
		t.Helper()
		if w.Must(pass()); d.count != count {
			t.Fatalf("after %s: revoked %d times, want %d", after, d.count, count)
		}
	}

	d.err = errors.New("timed out")
	if err := pass(); !errors.Is(err, d.err) {
		t.Fatalf("got %v", err)
	}
	d.err = nil
	want(1, "an error")

	claim.Annotations = nil
	w.Must(w.Client.Update(t.Context(), claim))
	want(1, "the failure was cleared")
	register(claim)
	w.Must(w.Client.Status().Update(t.Context(), claim))
	want(2, "the second launch")

	w.Must(w.Client.Delete(t.Context(), claim))
	claim.UID, claim.ResourceVersion = "later", ""
	fail(claim)
	w.Must(w.Client.Create(t.Context(), claim))
	want(3, "a new claim took the name")
}
