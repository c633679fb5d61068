package aks

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyACurrentPreemptIsAnEviction(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 10, 1, 12, 0, 0, 0, time.UTC)
	deadline, longAgo := now.Add(30*time.Second), now.Add(-time.Hour)
	for name, tc := range map[string]struct {
		message          string
		since, heartbeat time.Time
		deadline         time.Time
		want             bool
	}{
		"scheduled":                       {"Preempt Scheduled: Thu, 01 Oct 2026 12:00:30 GMT. EventId: 1", now, now, deadline, true},
		"a day of one digit":              {"Preempt Scheduled: Thu, 1 Oct 2026 12:00:30 GMT.", now, now, deadline, true},
		"in UTC":                          {"Preempt Scheduled: Thu, 1 Oct 2026 12:00:30 UTC", now, now, deadline, true},
		"a date that cannot be read":      {"Preempt Scheduled: soon", now, now, time.Time{}, true},
		"started":                         {"Preempt Started.", now, now, time.Time{}, true},
		"started, with no times":          {message: "Preempt Started", want: true},
		"scheduled after an advisory":     {"Preempt Scheduled: Thu, 01 Oct 2026 12:00:30 GMT.", longAgo, longAgo, deadline, true},
		"started after an advisory":       {"Preempt Started.", longAgo, now, time.Time{}, true},
		"a new notice with an old date":   {"Preempt Scheduled: Thu, 01 Oct 2026 11:00:00 GMT.", now, now, longAgo, true},
		"an advisory":                     {"SpotRebalanceRecommendation Advisory: Thu, 01 Oct 2026 12:00:30 GMT.", now, now, time.Time{}, false},
		"an advisory that names Preempt":  {"SpotRebalanceRecommendation Advisory: no Preempt Scheduled", now, now, time.Time{}, false},
		"a freeze":                        {"Freeze Scheduled: Thu, 01 Oct 2026 12:00:30 GMT.", now, now, time.Time{}, false},
		"no message":                      {"", now, now, time.Time{}, false},
		"a notice that the node outlived": {"Preempt Scheduled: Thu, 01 Oct 2026 11:00:00 GMT.", longAgo, now, time.Time{}, false},
		"a start that the node outlived":  {"Preempt Started.", longAgo, longAgo, time.Time{}, false},
	} {
		for _, conditionType := range []corev1.NodeConditionType{"PreemptionScheduled", "VMEventScheduled"} {
			node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: "True", LastHeartbeatTime: metav1.NewTime(now)},
				{Type: conditionType, Status: "True", Message: tc.message, LastTransitionTime: metav1.NewTime(tc.since), LastHeartbeatTime: metav1.NewTime(tc.heartbeat)},
			}}}
			if got, ok := new(Backend).EvictionNotice(node); ok != tc.want || !got.Equal(tc.deadline) {
				t.Errorf("%s on %s: got %v and %t", name, conditionType, got, ok)
			}
		}
	}
}
