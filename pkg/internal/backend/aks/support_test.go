package aks

import (
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

func TestUnsupportedClassIsNotReady(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.class.Spec.MaxPods = new(int32(10))
	r.wantCheck(v1alpha1.ConditionSizesReady, "False UnsupportedSettings")
	equal(t, "its sizes stay listed", r.size(d4).Unusable != "", true)
}
