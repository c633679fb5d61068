package drift

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestDetect(t *testing.T) {
	const before, after = `{"maxPods": 30, "osSKU": "Ubuntu", "spotMaxPrice": "1"}`, `{"maxPods": 50, "osDisk": {"sizeGB": 64}, "spotMaxPrice": "1"}`
	fake := backendfake.New(clock.RealClock{})
	launched := FieldsOf(fake, classOf(t, before))
	old := backend.Build{ClassHash: launched.Hash()}
	byHash := backend.Drift{Reason: ReasonNodeClass, Detail: "hash: " + old.ClassHash + " -> " + FieldsOf(fake, classOf(t, after)).Hash()}
	for name, tc := range map[string]struct {
		spec, record string
		build        backend.Build
		meta         metav1.ObjectMeta
		driftErr     error
		want         backend.Drift
	}{
		"unchanged": {spec: before, build: old},
		"field by field": {spec: after, build: old, record: launched.String(),
			want: backend.Drift{Reason: ReasonNodeClass, Detail: "maxPods: 30 -> 50; osDisk.sizeGB: unset -> 64; osSKU: Ubuntu -> unset"}},
		"no record of the fields":     {spec: after, build: old, want: byHash},
		"a record of other fields":    {spec: after, build: old, record: `{"maxPods":"10"}`, want: byHash},
		"another hash version":        {spec: after, build: backend.Build{ClassHash: "v2-0123"}},
		"a version that starts alike": {spec: after, build: backend.Build{ClassHash: "v10-0123"}},
		"no hash":                     {spec: after},
		"the platform's own kind":     {spec: before, build: backend.Build{Image: "old"}, want: backend.Drift{Reason: "ImageDrifted", Detail: "image: old -> "}},
		"drift cannot be told":        {spec: before, build: backend.Build{Image: "old"}, driftErr: backendfake.ErrOutage},
		"paused":                      {spec: after, build: old, meta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.AnnotationPaused: "true"}}},
		"a deleted class":             {spec: after, build: old, meta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.NewTime(backendfake.Epoch))}},
	} {
		t.Run(name, func(t *testing.T) {
			class, claim := classOf(t, tc.spec), backendfake.Claim("a")
			class.ObjectMeta, claim.Annotations = tc.meta, map[string]string{v1alpha1.AnnotationNodeClassFields: tc.record}
			fake.Turn(func(k *backendfake.Knobs) { k.DriftErr = tc.driftErr })
			got, err := Detect(fake, class, claim, backend.Machine{Build: tc.build})
			if diff := cmp.Diff(tc.want, got); diff != "" || !errors.Is(err, tc.driftErr) {
				t.Errorf("error %v; %s", err, diff)
			}
		})
	}
}
