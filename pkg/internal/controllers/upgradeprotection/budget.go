package upgradeprotection

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/preflight"
)

// The chart's admission policy lets the controller create and delete only budgets with this label.
const labelManagedBy, managedByJoiner = "app.kubernetes.io/managed-by", "joiner"

// moreThanAll is a minAvailable that no namespace reaches. Unlike a percentage or maxUnavailable,
// a whole number also works for pods whose owner cannot be scaled, such as those of Jobs.
const moreThanAll = 1_000_000

func newBudget(namespace string) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.UpgradeBudgetName, Labels: map[string]string{labelManagedBy: managedByJoiner}},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(moreThanAll)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.LabelUpgradeProtected: "true"}},
		},
	}
}

func isJoiners(budget policyv1.PodDisruptionBudget) bool {
	return budget.Name == v1alpha1.UpgradeBudgetName && budget.Labels[labelManagedBy] == managedByJoiner
}

// syncBudget creates or deletes Joiner's budget in a namespace. One that someone has edited is made anew.
func (c *Controller) syncBudget(ctx context.Context, namespace string, budgets []policyv1.PodDisruptionBudget, wanted bool) error {
	want := newBudget(namespace)
	switch live, exists := lo.Find(budgets, func(b policyv1.PodDisruptionBudget) bool { return b.Name == want.Name }); {
	case !exists:
	case !isJoiners(live) && wanted:
		return fmt.Errorf("the PodDisruptionBudget %s in namespace %s is not Joiner's; give it another name", want.Name, namespace)
	case !isJoiners(live), wanted && equality.Semantic.DeepEqual(live.Spec, want.Spec):
		return nil
	default:
		if err := loop.Delete(ctx, c.Client, live.DeepCopy()); err != nil {
			return fmt.Errorf("deleting the PodDisruptionBudget %s, %w", want.Name, err)
		}
	}
	if !wanted {
		return nil
	}
	var err error
	if want.OwnerReferences, err = c.Owner(ctx); err != nil {
		return err
	}
	// The cache may not have the budget that the last pass created.
	if err := c.Client.Create(ctx, want); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("creating the PodDisruptionBudget %s, %w", want.Name, err)
	}
	return nil
}

// ChartOwner returns a Controller's Owner that names the chart's ClusterRole, so that no budget outlives an uninstall.
// A controller that runs with other rights than the chart's gives its budgets no owner.
func ChartOwner(c client.Writer, live client.Reader) func(context.Context) ([]metav1.OwnerReference, error) {
	return func(ctx context.Context) ([]metav1.OwnerReference, error) {
		name, err := preflight.OwnClusterRole(ctx, c)
		if name == "" {
			return nil, err
		}
		var role rbacv1.ClusterRole
		if err := live.Get(ctx, client.ObjectKey{Name: name}, &role); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading the ClusterRole %s, %w", name, err)
		}
		return []metav1.OwnerReference{{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole", Name: name, UID: role.UID}}, nil
	}
}

// usersBudgets returns the budgets other than Joiner's that cover a pod.
func usersBudgets(pod *corev1.Pod, budgets []policyv1.PodDisruptionBudget) []policyv1.PodDisruptionBudget {
	// Without Joiner's label, so that the answer cannot change with each pass that sets or removes it.
	own := labels.Set(lo.OmitByKeys(pod.Labels, []string{v1alpha1.LabelUpgradeProtected}))
	return lo.Filter(budgets, func(budget policyv1.PodDisruptionBudget, _ int) bool {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		return err == nil && !isJoiners(budget) && selector.Matches(own)
	})
}

// allowsNoEviction reports whether a budget refuses to evict any of its running pods, however many there are.
func allowsNoEviction(budget policyv1.PodDisruptionBudget) bool {
	// With more pods than replicas, as in a rollout, even a budget of 100% can allow an eviction. Its status says so.
	spec := budget.Spec
	if lo.FromPtr(spec.UnhealthyPodEvictionPolicy) == policyv1.AlwaysAllow || budget.Status.DisruptionsAllowed > 0 {
		return false
	}
	return spec.MinAvailable != nil && spec.MinAvailable.String() == "100%" ||
		spec.MaxUnavailable != nil && slices.Contains([]string{"0", "0%"}, spec.MaxUnavailable.String())
}
