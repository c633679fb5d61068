package preflight

import (
	"context"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// OwnClusterRole returns the name of the chart's ClusterRole, which is also the name of the service account.
// It is empty if the client is not a service account.
func OwnClusterRole(ctx context.Context, kube client.Writer) (string, error) {
	var review authenticationv1.SelfSubjectReview
	if err := kube.Create(ctx, &review); err != nil {
		return "", fmt.Errorf("asking for the controller's own identity, %w", err)
	}
	account, isAccount := strings.CutPrefix(review.Status.UserInfo.Username, "system:serviceaccount:")
	if !isAccount {
		return "", nil
	}
	_, name, _ := strings.Cut(account, ":")
	return name, nil
}

// BudgetOwner returns the name of the ClusterRole that owns the upgrade-protection PodDisruptionBudgets, given the chart's main ClusterRole.
func BudgetOwner(clusterRole string) string { return clusterRole + "-upgrade-protection" }
