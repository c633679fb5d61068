package preflight

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Remedy tells a user how to give the controller the rights that it lacks.
const Remedy = "run helm upgrade --force-conflicts with the chart of the controller's version; turn features on by its values and not by extraArgs, and list each host's Secret if libvirt.secretNames is set"

// WithoutRemedy reads the message of a RightsGranted condition that is False, and returns the part that lists the missing rights.
func WithoutRemedy(message string) string { return strings.TrimSuffix(message, "; "+Remedy) }

const reviewTimeout = 30 * time.Second

// Monitor reviews the controller's own rights at an interval.
type Monitor struct {
	// Client must not read from a cache, because a cache never starts if the controller lacks the rights to fill it.
	Client   client.Client
	Features Features

	mu   sync.Mutex
	last backend.Check
}

func (m *Monitor) Check() backend.Check {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last
}

// Run reviews again at an interval until ctx ends, because a change of roles sends the controller no event.
func (m *Monitor) Run(ctx context.Context, interval time.Duration) {
	for tick := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			m.Review(ctx)
		}
	}
}

// Review checks the controller's rights now. It logs a changed result, since a controller that lacks rights may be unable to write a condition.
func (m *Monitor) Review(ctx context.Context) {
	now := m.review(ctx)
	if ctx.Err() != nil {
		return
	}
	m.mu.Lock()
	before := m.last
	m.last = now
	m.mu.Unlock()
	switch logger := log.FromContext(ctx); {
	case now == before:
	case now.Status == metav1.ConditionFalse:
		logger.Error(errors.New(now.Message), "missing Kubernetes rights")
	case now.Status == metav1.ConditionUnknown:
		logger.Error(errors.New(now.Message), "failed reviewing Kubernetes rights")
	default:
		logger.Info("found all Kubernetes rights granted")
	}
}

func (m *Monitor) review(ctx context.Context) backend.Check {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	features := m.Features
	hosted := lo.Filter(features.Kinds, func(kind *backend.Kind, _ int) bool { _, ok := kind.Empty.(backend.HostedClass); return ok })
	classes, listErr := Classes(ctx, m.Client, hosted)
	features.HostSecrets = HostSecrets(classes, hosted)
	// The error is ignored: without the name only the rights on ClusterRoles go unreviewed, and Missing reports an unreachable API server.
	features.ClusterRole, _ = OwnClusterRole(ctx, m.Client)
	missing, err := Missing(ctx, m.Client, features.Rights())
	err = cmp.Or(err, listErr)

	check := backend.Passed(v1alpha1.ConditionRightsGranted)
	switch {
	case len(missing) > 0:
		check.Fail("RightsMissing", "the controller may not "+Describe(missing)+lo.Ternary(err != nil, " (not every right could be reviewed)", "")+"; "+Remedy)
	case err != nil:
		check.Status, check.Reason, check.Message = metav1.ConditionUnknown, "ReviewFailed", err.Error()+"; Joiner keeps trying"
	}
	return check
}

// Announce writes a failed review to the conditions of the NodeClasses. Normally the NodeClass controller does that, but no controller starts if the
// manager lacks the rights to fill its cache.
func (m *Monitor) Announce(ctx context.Context) error {
	check := m.Check()
	if check.Status != metav1.ConditionFalse {
		return nil
	}
	classes, err := Classes(ctx, m.Client, m.Features.Kinds)
	for _, class := range classes {
		err = errors.Join(err, m.announce(ctx, class, check))
	}
	return err
}

// announce edits the list of conditions directly, because the status library's setter would also rewrite the Ready condition.
func (m *Monitor) announce(ctx context.Context, class backend.NodeClass, check backend.Check) error {
	before := class.DeepCopyObject().(client.Object)
	now := status.Condition{
		Type: check.Type, Status: check.Status, Reason: check.Reason, Message: check.Message,
		ObservedGeneration: class.GetGeneration(), LastTransitionTime: metav1.Now(),
	}
	others := slices.DeleteFunc(class.GetConditions(), func(was status.Condition) bool {
		if was.Type == now.Type && was.Status == now.Status {
			now.LastTransitionTime = was.LastTransitionTime
		}
		return was.Type == now.Type
	})
	class.SetConditions(append(others, now))
	return m.Client.Status().Patch(ctx, class, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}
