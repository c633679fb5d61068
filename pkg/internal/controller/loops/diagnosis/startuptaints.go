package diagnosis

import (
	"context"
	"fmt"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// reportStartupTaints says on a NodePool with start-up taints whether its Nodes have them from their first moment.
func reportStartupTaints(ctx context.Context, env loop.Env, pool *karpv1.NodePool) error {
	const conditionType, reason = v1alpha1.NodePoolConditionStartupTaintsEnforced, "StartupTaintsLate"
	taints := pool.Spec.Template.Spec.StartupTaints
	var message string
	if limiter, ok := env.Backend.(backend.TaintLimiter); ok && len(taints) > 0 {
		why := limiter.LateStartupTaints()
		if taint, refused := lo.Find(taints, limiter.RefusesTaint); refused && why == "" {
			why = fmt.Sprintf("the platform keeps the key %s for itself; use another", taint.Key)
		}
		if why != "" {
			message = "Start-up taints are added just after a node appears, so a pod may start there first: " + why
			env.Recorder.Publish(event.Warning(pool, reason, message))
		}
	}
	return loop.PatchStatus(ctx, env.Client, pool, func() {
		switch conditions := pool.StatusConditions(status.WithClock(env.Clock)); {
		case len(taints) == 0:
			// Only a condition that Ready depends on cannot be cleared.
			_ = conditions.Clear(conditionType)
		case message == "":
			conditions.SetTrue(conditionType)
		default:
			conditions.SetFalse(conditionType, reason, message)
		}
	})
}
