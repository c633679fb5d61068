package akslabels

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestKindOf(t *testing.T) {
	for key, want := range map[string]Kind{
		"team":                              NotAKS,
		Domain:                              NotAKS,
		"notkubernetes.azure.com/agentpool": NotAKS,
		OSSKU:                               Predicted,
		"accelerator":                       Predicted,
		AgentPool:                           Present,
		"agentpool":                         Present,
		Domain + "/kata-vm-isolation":       Absent,
		Domain + "/new":                     Unknown,
		"remediator." + Domain + "/x":       Unknown,
	} {
		if got := KindOf(key); got != want {
			t.Errorf("KindOf(%s) = %d, want %d", key, got, want)
		}
	}
}

func TestAlwaysMeets(t *testing.T) {
	const kata = Domain + "/kata-vm-isolation"
	for _, tc := range []struct {
		key      string
		operator corev1.NodeSelectorOperator
		values   []string
		want     bool
	}{
		{"agentpool", corev1.NodeSelectorOpNotIn, []string{"system", "jobs"}, true},
		{AgentPool, corev1.NodeSelectorOpNotIn, []string{"system", "joiner0"}, false},
		{AgentPool, corev1.NodeSelectorOpNotIn, []string{"jabcdefg2345"}, false},
		{AgentPool, corev1.NodeSelectorOpExists, nil, true},
		{AgentPool, corev1.NodeSelectorOpDoesNotExist, nil, false},
		{AgentPool, corev1.NodeSelectorOpIn, []string{"joiner0"}, false},
		{Image, corev1.NodeSelectorOpNotIn, []string{"AKSUbuntu-2204gen2containerd-202601.07.0"}, false},
		{kata, corev1.NodeSelectorOpNotIn, []string{"true"}, true},
		{kata, corev1.NodeSelectorOpDoesNotExist, nil, true},
		{kata, corev1.NodeSelectorOpExists, nil, false},
		{OSSKU, corev1.NodeSelectorOpExists, nil, false},
		{"team", corev1.NodeSelectorOpNotIn, []string{"a"}, false},
	} {
		if got := AlwaysMeets(tc.key, tc.operator, tc.values); got != tc.want {
			t.Errorf("AlwaysMeets(%s %s %v) = %t", tc.key, tc.operator, tc.values, got)
		}
	}
}
