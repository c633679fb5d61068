package diagnosis

import (
	"context"
	"strings"
	"testing"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

type taintLimiter struct {
	*backendfake.Backend
	late string
}

func (taintLimiter) RefusesTaint(t corev1.Taint) bool { return t.Key == "reserved" }
func (l taintLimiter) LateStartupTaints() string      { return l.late }

func TestAPoolSaysWhetherItsStartupTaintsComeLate(t *testing.T) {
	for _, tc := range []struct{ key, late, status, says string }{
		{"", "change the mode", "", ""},
		{"driver", "", "True", ""},
		{"driver", "change the mode", "False", "change the mode"},
		{"reserved", "", "False", "the key reserved"},
	} {
		w, pool := testenv.New(t), backendfake.Pool("pool")
		if tc.key != "" {
			pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{{Key: tc.key, Effect: corev1.TaintEffectNoSchedule}}
		}
		w.Backend = taintLimiter{w.Fake, tc.late}
		w.Client = interceptor.NewClient(testenv.Client(), interceptor.Funcs{
			SubResourcePatch: func(context.Context, client.Client, string, client.Object, client.Patch, ...client.SubResourcePatchOption) error {
				return nil
			},
		})
		w.Must(reportStartupTaints(t.Context(), w.Env, pool))
		got := lo.FromPtr(pool.StatusConditions(status.WithObservedOnly()).Get(v1alpha1.NodePoolConditionStartupTaintsEnforced))
		if string(got.Status) != tc.status || !strings.Contains(got.Message, tc.says) || (len(w.Events) > 0) != (tc.status == "False") {
			t.Errorf("%+v: got %+v and the events %v", tc, got, w.Events)
		}
	}
}
