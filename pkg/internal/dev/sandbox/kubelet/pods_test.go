package kubelet

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kwok/pkg/utils/lifecycle"
)

func TestPodStages(t *testing.T) {
	stages, err := podLifecycle()
	if err != nil {
		t.Fatal(err)
	}
	ready, lost := newNode(testVM(), earlier), newNode(testVM(), earlier)
	setLost(lost, later)
	job := metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "Job"}}}
	timed := metav1.ObjectMeta{Annotations: map[string]string{"sandbox.joiner.dev/complete-after": "1s"}}
	deleted := func(grace int64) metav1.ObjectMeta {
		return metav1.ObjectMeta{DeletionTimestamp: &later, DeletionGracePeriodSeconds: &grace}
	}
	for _, tc := range []struct {
		name  string
		meta  metav1.ObjectMeta
		phase corev1.PodPhase
		ready corev1.ConditionStatus
		node  *corev1.Node
		want  string
	}{
		{name: "starts", phase: "Pending", node: ready, want: "pod-ready"},
		{name: "unscheduled", phase: "Pending"},
		{name: "on a node that is not ready", phase: "Pending", node: lost},
		{name: "unhealthy", meta: metav1.ObjectMeta{Labels: map[string]string{"kwok.x-k8s.io/stage": "unhealthy"}}, phase: "Pending", node: ready},
		{name: "a Job's keeps running", meta: job, phase: "Running", ready: "True", node: ready},
		{name: "annotated", meta: timed, phase: "Running", ready: "True", node: ready, want: "complete"},
		{name: "completed", meta: timed, phase: "Succeeded", ready: "False", node: ready},
		{name: "its node is back", phase: "Running", ready: "False", node: ready, want: "recover"},
		{name: "deleted", meta: deleted(30), phase: "Running", ready: "True", node: lost, want: "stop"},
		{name: "stopped", meta: deleted(30), phase: "Failed", ready: "False", node: ready, want: "delete"},
		{name: "held by a finalizer", meta: deleted(0), phase: "Failed", ready: "False", node: ready},
	} {
		t.Run(tc.name, func(t *testing.T) {
			pod := &corev1.Pod{ObjectMeta: tc.meta, Status: corev1.PodStatus{Phase: tc.phase}}
			if tc.ready != "" {
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: tc.ready}}
			}
			var names []string
			if kubeletActsOn(pod, tc.node) {
				matches, err := stages.ListAllPossible(t.Context(), &lifecycle.Event{Data: pod})
				if err != nil {
					t.Fatal(err)
				}
				for _, stage := range matches {
					names = append(names, stage.Name())
				}
			}
			if got := strings.Join(names, ","); got != tc.want {
				t.Errorf("got stages %q, want %q", got, tc.want)
			}
		})
	}
}

func TestDeletedPodWaitsForItsHooks(t *testing.T) {
	stages, err := podLifecycle()
	if err != nil {
		t.Fatal(err)
	}
	sleep := func(seconds int64) *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}
	}
	run := func(command ...string) *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}
	}
	for name, tc := range map[string]struct {
		phase corev1.PodPhase
		hooks []*corev1.LifecycleHandler
		want  time.Duration
	}{
		"no hook":          {"Running", []*corev1.LifecycleHandler{nil}, 0},
		"another command":  {"Running", []*corev1.LifecycleHandler{run("nginx", "-s", "quit")}, 0},
		"the longest":      {"Running", []*corev1.LifecycleHandler{sleep(10), nil, sleep(20), run("sleep", "5")}, 20 * time.Second},
		"in a shell":       {"Running", []*corev1.LifecycleHandler{run("/bin/sh", "-c", "sleep 15")}, 15 * time.Second},
		"beyond the grace": {"Running", []*corev1.LifecycleHandler{sleep(300)}, 30 * time.Second},
		"never started":    {"Pending", []*corev1.LifecycleHandler{sleep(10)}, 0},
	} {
		now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.NewTime(now.Add(30 * time.Second))), DeletionGracePeriodSeconds: new(int64(30))},
			Status:     corev1.PodStatus{Phase: tc.phase},
		}
		for _, hook := range tc.hooks {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: hook}})
		}
		event := &lifecycle.Event{Data: pod}
		stage, err := stages.Match(t.Context(), event)
		if err != nil || stage == nil {
			t.Fatalf("%s: got the stage %v and the error %v", name, stage, err)
		}
		if got, _, err := stage.Delay(t.Context(), event, now); got != tc.want || err != nil {
			t.Errorf("%s: got %s and %v, want %s", name, got, err, tc.want)
		}
	}
}
