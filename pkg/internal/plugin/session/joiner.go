package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/output"
	"github.com/joiner-dev/joiner/pkg/internal/shared/install/preflight"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/store"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// leaseSlack is how long an expired Lease still counts as held, to allow for a change of leader and for skew in the local clock.
const leaseSlack = 15 * time.Second

// usualNamespaces are where the plug-in looks for the controller if the user may not list objects in all namespaces.
var usualNamespaces = []string{"joiner", "joiner-system", "kube-system"}

// ErrNotInstalled means that no namespace shows a trace of the controller.
var ErrNotInstalled = errors.New("found no trace of Joiner's controller in the namespaces that you may read; install it, or pass --joiner-namespace")

// Liveness says whether the controller runs.
type Liveness string

// The values of Liveness. They appear in JSON output.
const (
	Running    Liveness = "Running"
	NotRunning Liveness = "NotRunning"
	Unknown    Liveness = "Unknown"
)

// Joiner is what the cluster shows of the controller.
type Joiner struct {
	// Namespace is the controller's namespace. It is empty if the controller was not found.
	Namespace string
	Liveness  Liveness
	// Warning tells the user why the data may be stale. It is empty if the controller is Running or was not found.
	Warning string
	// Snapshot is nil if it could not be read, and SnapshotErr then says why.
	Snapshot    *snapshot.Snapshot
	SnapshotErr error
}

// Joiner finds the controller, and reads what it has published. If something is missing or
// forbidden, the result says so, and there is no error.
func (e *Env) Joiner(ctx context.Context) (Joiner, error) {
	namespace, err := e.JoinerNamespace(ctx)
	if errors.Is(err, ErrNotInstalled) {
		return Joiner{Liveness: Unknown, SnapshotErr: err}, nil
	} else if err != nil {
		return Joiner{}, err
	}
	j := Joiner{Namespace: namespace}
	j.Snapshot, j.SnapshotErr = snapshot.Read(ctx, e.Kube, namespace, e.Clock)
	if j.Snapshot != nil {
		j.Snapshot.Labels.Adopt()
	}
	j.Liveness, j.Warning = e.liveness(ctx, namespace)
	switch {
	case j.Snapshot == nil:
	case !j.Snapshot.Settings.LeaderElection:
		j.Liveness, j.Warning = Unknown, "cannot tell whether the controller runs, because it holds no Lease with --disable-leader-election"
		fallthrough
	case j.Liveness != Running:
		j.Warning += fmt.Sprintf("; machines, sizes, prices, quota and blocks were published %s ago, and may be stale", output.Age(e.Clock.Since(j.Snapshot.Published)))
	}
	return j, nil
}

// Snapshot returns the snapshot, or an error if there is none. It prints a warning if the data may be stale.
func (e *Env) Snapshot(ctx context.Context) (*snapshot.Snapshot, error) {
	j, err := e.Joiner(ctx)
	if err != nil {
		return nil, err
	}
	if j.Warning != "" {
		e.Warn(j.Warning)
	}
	return j.Snapshot, j.SnapshotErr
}

func (e *Env) liveness(ctx context.Context, namespace string) (Liveness, string) {
	var lease coordinationv1.Lease
	err := e.Kube.Get(ctx, client.ObjectKey{Namespace: namespace, Name: preflight.LeaseName}, &lease)
	switch {
	case apierrors.IsNotFound(err):
		return NotRunning, fmt.Sprintf("the controller is not running: there is no Lease %s/%s", namespace, preflight.LeaseName)
	case err != nil:
		return Unknown, "cannot tell whether the controller runs: " + err.Error()
	case lo.FromPtr(lease.Spec.HolderIdentity) == "" || lease.Spec.RenewTime == nil:
		return NotRunning, fmt.Sprintf("the controller is not running: nobody holds Lease %s/%s", namespace, preflight.LeaseName)
	}
	age := e.Clock.Since(lease.Spec.RenewTime.Time)
	if age > time.Duration(lo.FromPtr(lease.Spec.LeaseDurationSeconds))*time.Second+leaseSlack {
		return NotRunning, fmt.Sprintf("the controller is not running: Lease %s/%s was last renewed %s ago", namespace, preflight.LeaseName, output.Age(age))
	}
	return Running, ""
}

// JoinerNamespace returns --joiner-namespace, or else the namespace with Joiner's Lease, ConfigMap
// or Deployment. Its error is ErrNotInstalled if there is none.
func (e *Env) JoinerNamespace(ctx context.Context) (string, error) {
	if _, err := e.Client(); err != nil || e.joinerNamespace != "" {
		return e.joinerNamespace, err
	}
	configMap := corev1.SchemeGroupVersion.WithKind("ConfigMap")
	for _, trace := range []struct {
		kind  schema.GroupVersionKind
		match client.ListOption
	}{
		{coordinationv1.SchemeGroupVersion.WithKind("Lease"), client.MatchingFields{metav1.ObjectNameField: preflight.LeaseName}},
		{configMap, client.MatchingFields{metav1.ObjectNameField: store.Name}},
		{appsv1.SchemeGroupVersion.WithKind("Deployment"), client.MatchingLabels{"app.kubernetes.io/name": "joiner"}},
	} {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(trace.kind.GroupVersion().WithKind(trace.kind.Kind + "List"))
		if err := e.Kube.List(ctx, &list, trace.match); err != nil && !apierrors.IsForbidden(err) {
			return "", Explain(err)
		}
		if found := lo.Uniq(lo.Map(list.Items, func(o metav1.PartialObjectMetadata, _ int) string { return o.Namespace })); len(found) > 0 {
			return e.pickNamespace(ctx, found)
		}
	}
	for _, namespace := range usualNamespaces {
		var object metav1.PartialObjectMetadata
		object.SetGroupVersionKind(configMap)
		if e.Kube.Get(ctx, client.ObjectKey{Namespace: namespace, Name: store.Name}, &object) == nil {
			return namespace, nil
		}
	}
	return "", ErrNotInstalled
}

// pickNamespace chooses the namespace whose controller runs. The others may be left from an earlier installation.
func (e *Env) pickNamespace(ctx context.Context, namespaces []string) (string, error) {
	if len(namespaces) == 1 {
		return namespaces[0], nil
	}
	live := lo.Filter(namespaces, func(namespace string, _ int) bool {
		liveness, _ := e.liveness(ctx, namespace)
		return liveness == Running
	})
	if len(live) == 1 {
		return live[0], nil
	}
	slices.Sort(namespaces)
	return "", fmt.Errorf("the namespaces %s all look like Joiner's; pick one with --joiner-namespace", strings.Join(namespaces, ", "))
}

// Explain adds to an error of the Kubernetes API what a user can do about it.
func Explain(err error) error {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return nil
	case meta.IsNoMatchError(err):
		return fmt.Errorf("the cluster lacks a CRD of Joiner's, so it is not installed there: %w", err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w; ask for that right", err)
	case answered:
		return err
	default:
		return fmt.Errorf("cannot reach the cluster: %w", err)
	}
}
