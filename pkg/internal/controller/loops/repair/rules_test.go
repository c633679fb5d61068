package repair

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

var (
	start    = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	defaults = Options{NotReady: 10 * time.Minute, NodeProblem: 10 * time.Minute, GPUProblem: 2 * time.Minute, DrainTimeout: time.Minute}
)

func condition(t corev1.NodeConditionType, status corev1.ConditionStatus, reason string, since time.Time) corev1.NodeCondition {
	return corev1.NodeCondition{Type: t, Status: status, Reason: reason, LastTransitionTime: metav1.NewTime(since)}
}

func TestRemedies(t *testing.T) {
	for conditionType, want := range map[corev1.NodeConditionType][3]remedy{
		// When it is True, False and Unknown.
		corev1.NodeReady:                   {none, replace, replace},
		"kubernetes.azure.com/NodeHealthy": {none, replace, none},
		"KernelDeadlock":                   {reboot, none, none},
		"ReadonlyFilesystem":               {replace, none, none},
		"GPUMissing":                       {reboot, none, none},
		"IBLinkFlapping":                   {replace, none, none},
		"GPUClockThrottling":               {},
		"VMEventScheduled":                 {},
		corev1.NodeMemoryPressure:          {},
	} {
		for i, status := range []corev1.ConditionStatus{"True", "False", "Unknown"} {
			if got := remedyFor(condition(conditionType, status, "", start)); got != want[i] {
				t.Errorf("%s=%s: got %s, want %s", conditionType, status, got, want[i])
			}
		}
	}
}

func TestXIDCodes(t *testing.T) {
	for _, tc := range []struct {
		conditionType   corev1.NodeConditionType
		reason, message string
		want            remedy
	}{
		{"XIDErrors", "XID48", "", reboot},
		{"XIDErrors", "XID13", "", none},
		{"XIDErrors", "XID130", "", reboot},
		{"XIDErrors", "", "NVRM: Xid (PCI:0000:00:1e): 79, pid=13, GPU has fallen off the bus", reboot},
		{"XIDErrors", "", "NVRM: Xid (PCI:0000:3b:00): 43, pid=64, Ch 00000008", none},
		{"GPUXIDErrors", "", "XID errors: 13, 31", none},
		{"GPUXIDErrors", "", "XID errors: 13, 48", reboot},
		{"XIDErrors", "", "xid=31 and xid=64", replace},
		{"XIDErrors", "XIDErrorsFound", "no code is given", reboot},
		{"XIDErrors", "XIDErrors", "2 GPUs reported Xid 13", none},
		{"XIDError", "XIDErrorIsPresent", "XID error-codes found: 48, 56. FaultCode: NHC2001", reboot},
		{"XIDError", "XIDErrorIsPresent", "XID error-codes found: 68, 92. FaultCode: NHC2001", none},
		{"GPUMissing", "", "after Xid 13", reboot},
	} {
		if got := remedyFor(corev1.NodeCondition{Type: tc.conditionType, Status: "True", Reason: tc.reason, Message: tc.message}); got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}

func TestOverrides(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "",
		"XIDErrors=10m, IBLinkFlapping=off": "IBLinkFlapping=off,XIDErrors=10m0s",
		"Ready=0,":                          "Ready=0s",
	} {
		var o Overrides
		if err := o.Set(text); err != nil || o.String() != want {
			t.Errorf("%q: got %q and %v", text, o.String(), err)
		}
	}
	for text, want := range map[string]string{
		"xiderrors=1m": `"xiderrors" is none of`, "XIDErrors": "needs a duration", "XIDErrors=5": "needs a duration", "Ready=1m,XIDErrors=-1ns": "needs a duration",
	} {
		var o Overrides
		if err := o.Set(text); err == nil || !strings.Contains(err.Error(), want) || o != nil {
			t.Errorf("%q: got %v and %v", text, o, err)
		}
	}
}

type policies struct {
	core.CloudProvider
	list []core.RepairPolicy
}

func (p policies) RepairPolicies() []core.RepairPolicy { return p.list }

func TestCoreActsOnThePolicies(t *testing.T) {
	const needsRepair = v1alpha1.NodeConditionNeedsRepair
	ctx := (&coreoptions.Options{FeatureGates: coreoptions.FeatureGates{NodeRepair: true}}).ToContext(t.Context())
	for name, tc := range map[string]struct {
		canReboot bool
		overrides Overrides
		condition corev1.NodeCondition
		after     time.Duration
		want      core.RepairAction
	}{
		"reboot":                     {true, nil, condition(needsRepair, "True", dueFault{remedy: reboot, fault: "GPUMissing"}.reason(), start), 0, core.RebootNode},
		"reboot, not on offer":       {false, nil, condition(needsRepair, "True", dueFault{remedy: reboot, fault: "GPUMissing"}.reason(), start), 0, core.ReplaceNode},
		"replace":                    {true, nil, condition(needsRepair, "True", "Replace", start), 0, core.ReplaceNode},
		"deferred":                   {true, nil, condition(needsRepair, "False", "RepairDeferred", start), time.Hour, ""},
		"a raw GPU condition":        {true, nil, condition("XIDErrors", "True", "XID13", start), time.Hour, ""},
		"not Ready, with no verdict": {true, nil, condition(corev1.NodeReady, "False", "", start), 24 * time.Hour, ""},
		"silent, with no verdict":    {false, nil, condition(corev1.NodeReady, "Unknown", "", start), 24 * time.Hour, ""},
		"turned off":                 {false, Overrides{corev1.NodeReady: off}, condition(corev1.NodeReady, "Unknown", "", start), time.Hour, ""},
	} {
		opts := defaults
		opts.Overrides = tc.overrides
		matcher, err := health.NewRepairPolicyMatcher(ctx, policies{list: opts.Policies(tc.canReboot)})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{tc.condition}}}
		if got := health.Resolve(matcher.Match(node), start.Add(tc.after), time.Time{}).Action; got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
		if tc.condition.Type == corev1.NodeReady && matcher.Matches(tc.condition) != (tc.overrides == nil) {
			t.Errorf("%s: the node counts towards core's 20%% limit: %t", name, matcher.Matches(tc.condition))
		}
	}
}
