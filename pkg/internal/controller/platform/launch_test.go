package platform_test

import (
	"context"
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

type modal struct{ *backendfake.Backend }

func (modal) LaunchMode() string                                         { return "pools" }
func (modal) DeleteSpare(context.Context, backend.Machine, string) error { return nil }

func TestTheModeIsStoredBeforeAnyLaunch(t *testing.T) {
	w, claim := testenv.New(t), backendfake.Claim("a")
	claim.Annotations = map[string]string{v1alpha1.AnnotationLaunchMode: "another-claim/machines"}
	w.Backend = modal{w.Fake}
	w.Pass(0)
	if _, err := w.Launch(t.Context(), w.Client, backendfake.Class(), claim.DeepCopy()); err == nil || w.Fake.Calls(backendfake.Launch) > 0 {
		t.Fatalf("launched though the claim cannot be written: %v", err)
	}
	w.Must(w.Client.Create(t.Context(), claim))
	_, err := w.Launch(t.Context(), w.Client, backendfake.Class(), claim.DeepCopy())
	w.Must(err)
	if w.Exists(claim); backend.Recorded(claim, v1alpha1.AnnotationLaunchMode) != "pools" {
		t.Errorf("the annotations are %v", claim.Annotations)
	}

	// This claim is not in the cluster, so a write would fail.
	preset := backendfake.Claim("b")
	preset.Annotations = map[string]string{v1alpha1.AnnotationLaunchMode: "/machines"}
	if _, err := w.Launch(t.Context(), w.Client, backendfake.Class(), preset); err != nil || backend.Recorded(preset, v1alpha1.AnnotationLaunchMode) != "machines" {
		t.Errorf("a claim that was created with its mode has %v, and the error is %v", preset.Annotations, err)
	}
}
