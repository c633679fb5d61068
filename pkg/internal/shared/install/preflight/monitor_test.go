package preflight

import (
	"context"
	"errors"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// authorizer lists no rules, as one behind a webhook does. It allows all but listing pods, which it leaves to answer.
type authorizer struct {
	client.Client
	answer func(*authorizationv1.SubjectAccessReviewStatus) error
}

func (a authorizer) Create(_ context.Context, obj client.Object, _ ...client.CreateOption) error {
	review, ok := obj.(*authorizationv1.SelfSubjectAccessReview)
	if !ok {
		return nil
	}
	if asked := review.Spec.ResourceAttributes; asked.Resource == "pods" && asked.Verb == "list" {
		return a.answer(&review.Status)
	}
	review.Status.Allowed = true
	return nil
}

func TestOnlyADenialIsAMissingRight(t *testing.T) {
	type verdict = authorizationv1.SubjectAccessReviewStatus
	for name, tc := range map[string]struct {
		verdict verdict
		err     error
		want    metav1.ConditionStatus
	}{
		"allowed by a webhook": {verdict{Allowed: true}, nil, metav1.ConditionTrue},
		"not allowed":          {verdict{}, nil, metav1.ConditionFalse},
		"the webhook is down":  {verdict{EvaluationError: "timeout"}, nil, metav1.ConditionUnknown},
		"the review fails":     {verdict{}, errors.New("refused"), metav1.ConditionUnknown},
	} {
		m := &Monitor{Client: authorizer{answer: func(v *verdict) error { *v = tc.verdict; return tc.err }}}
		m.Review(t.Context())
		if got := m.Check(); got.Status != tc.want {
			t.Errorf("%s: got %+v, want %s", name, got, tc.want)
		}
	}
}
