package store

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// api holds one ConfigMap.
type api struct {
	corev1client.ConfigMapInterface
	stored            *corev1.ConfigMap
	getErr, nextWrite error
	writes            int
}

var configMaps = corev1.Resource("configmaps")

func (a *api) Get(context.Context, string, metav1.GetOptions) (*corev1.ConfigMap, error) {
	if a.stored == nil && a.getErr == nil {
		return nil, apierrors.NewNotFound(configMaps, Name)
	}
	return a.stored.DeepCopy(), a.getErr
}

func (a *api) Create(ctx context.Context, cm *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return a.Update(ctx, cm, metav1.UpdateOptions{})
}

func (a *api) Update(_ context.Context, cm *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	if err := a.nextWrite; err != nil {
		a.nextWrite = nil
		return nil, err
	}
	a.stored, a.writes = cm, a.writes+1
	return cm, nil
}

func TestValuesComeBackAndAreWrittenOnlyWhenChanged(t *testing.T) {
	a, big := &api{}, strings.Repeat("price ", 1<<18)
	for _, step := range []struct {
		key, value string
		raced      error
		writes     int
	}{
		{"a", "one", apierrors.NewAlreadyExists(configMaps, Name), 1},
		{"a", "one", nil, 1},
		{"b", big, apierrors.NewConflict(configMaps, Name, nil), 2},
		{"a", "two", nil, 3},
	} {
		a.nextWrite = step.raced
		if err := New(a).Save(t.Context(), step.key, []byte(step.value)); err != nil || a.writes != step.writes {
			t.Fatalf("saving %s: %v, and %d writes, want %d", step.key, err, a.writes, step.writes)
		}
	}
	for key, want := range map[string]string{"a": "two", "b": big, "never saved": ""} {
		if got, err := New(a).Load(t.Context(), key); err != nil || string(got) != want {
			t.Errorf("loading %s: %d bytes and %v", key, len(got), err)
		}
	}
	if size := len(a.stored.BinaryData["b.gz"]); size > len(big)/100 {
		t.Errorf("%d bytes are stored", size)
	}
}

func TestOnlyAMissingValueLoadsAsNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		api   *api
		fails bool
	}{
		"no ConfigMap": {&api{}, false},
		"unreadable":   {&api{getErr: errors.New("forbidden")}, true},
		"damaged":      {&api{stored: &corev1.ConfigMap{BinaryData: map[string][]byte{"a.gz": []byte("plain")}}}, true},
	} {
		if got, err := New(tc.api).Load(t.Context(), "a"); got != nil || (err != nil) != tc.fails {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}
