package upgradeprotection

import (
	"context"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

func TestABudgetThatAdmissionChangesIsNeverDeleted(t *testing.T) {
	type spec = policyv1.PodDisruptionBudgetSpec
	for name, tc := range map[string]struct {
		mutate   func(*spec)
		protects bool
	}{
		"a policy for unhealthy pods": {func(s *spec) { s.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow) }, true},
		"a selector that still fits":  {func(s *spec) { s.Selector.MatchLabels["app"] = "job" }, true},
		"another way to allow none":   {func(s *spec) { s.MinAvailable, s.MaxUnavailable = nil, new(intstr.FromInt32(0)) }, true},
		"a selector that misses":      {func(s *spec) { s.Selector.MatchLabels["app"] = "other" }, false},
		"room for an eviction":        {func(s *spec) { s.MinAvailable, s.MaxUnavailable = nil, new(intstr.FromInt32(1)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			s, creates := newScene(t), 0
			s.Client = interceptor.NewClient(s.Client.(client.WithWatch), interceptor.Funcs{
				Create: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.CreateOption) error {
					creates++
					tc.mutate(&obj.(*policyv1.PodDisruptionBudget).Spec)
					return c.Create(ctx, obj, opts...)
				},
				Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
					budget, isBudget := obj.(*policyv1.PodDisruptionBudget)
					if !isBudget {
						return c.Patch(ctx, obj, patch, opts...)
					}
					tc.mutate(&budget.Spec)
					return c.Update(ctx, budget)
				},
			})
			for range 3 {
				if _, err := s.pass(); (err == nil) != tc.protects || s.said(reasonUnprotected, "admission policy") == tc.protects {
					t.Errorf("got %v and the events %v", err, s.Events)
				}
			}
			if creates != 1 {
				t.Errorf("the budget was created %d times", creates)
			}
		})
	}
}

func TestTheOwnerOfBudgetsIsTheRoleThatComesWithTheProtection(t *testing.T) {
	for name, tc := range map[string]struct {
		roles   []string
		owner   string
		refused bool
	}{
		"the chart protects pods":      {roles: []string{"joiner", "joiner-upgrade-protection"}, owner: "joiner-upgrade-protection"},
		"the chart no longer does":     {roles: []string{"joiner"}, refused: true},
		"the rights are not a chart's": {},
	} {
		cluster := fake.NewClientBuilder().WithInterceptorFuncs(interceptor.Funcs{
			Create: func(_ context.Context, _ client.WithWatch, obj client.Object, _ ...client.CreateOption) error {
				obj.(*authenticationv1.SelfSubjectReview).Status.UserInfo.Username = "system:serviceaccount:scaler:joiner"
				return nil
			},
		})
		for _, role := range tc.roles {
			cluster.WithObjects(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: role}})
		}
		c := cluster.Build()
		owners, err := ChartOwner(c, c)(t.Context())
		var got string
		for _, owner := range owners {
			got += owner.Name
		}
		if got != tc.owner || (err != nil) != tc.refused {
			t.Errorf("%s: the owner is %q: %v", name, got, err)
		}
	}
}
