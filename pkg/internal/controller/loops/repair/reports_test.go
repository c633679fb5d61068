package repair

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

const flapping = "IB link flapping detected, 2 flaps within 6 hours. FaultCode: NHC2005"

func xids(codes string) string { return "XID error-codes found: " + codes + ". FaultCode: NHC2001" }

func TestABriefReportStandsUntilTheRepair(t *testing.T) {
	for name, tc := range map[string]struct {
		fault     corev1.NodeConditionType
		message   string
		overrides Overrides
		want      string
	}{
		"grave XIDs":                {"XIDError", xids("48, 56"), nil, "RebootForXIDError"},
		"the other spelling":        {"XIDErrors", xids("79"), nil, "RebootForXIDErrors"},
		"a grave XID among others":  {"XIDError", xids("68, 92, 119"), nil, "RebootForXIDError"},
		"no spare memory rows":      {"XIDError", xids("63, 64"), nil, "Replace"},
		"a flapping link":           {"IBLinkFlapping", flapping, nil, "Replace"},
		"harmless XIDs":             {"XIDError", xids("68, 92"), nil, ""},
		"harmless, other spelling":  {"XIDErrors", xids("68"), nil, ""},
		"off by the other spelling": {"XIDError", xids("48"), Overrides{"XIDErrors": off}, ""},
		"a fault that can end":      {"GPUMissing", "Expected to see 8 GPUs but found 7. FaultCode: NHC2009", nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.opts.Overrides = tc.overrides
			r.restart()
			m := r.add("a")
			m.pulse(tc.fault, tc.message)
			m.expect("within the toleration", "")
			r.restart()
			r.run(30 * time.Second)
			m.expect("after the toleration and a restart", tc.want)
			r.run(20 * time.Minute)
			m.expect("much later", tc.want)
		})
	}
}

func TestAnOldXIDAfterARebootIsNoRelapse(t *testing.T) {
	for name, tc := range map[string]struct {
		after func(*member)
		want  string
	}{
		"nothing":              {func(*member) {}, ""},
		"the old report":       {func(m *member) { m.pulse("XIDError", xids("48, 56, 79")) }, ""},
		"with a harmless code": {func(m *member) { m.pulse("XIDError", xids("48, 92")) }, ""},
		"across a restart": {func(m *member) {
			m.restart()
			m.set("XIDError", "True", xids("48"))
			m.run(0)
			m.restart()
			m.pulse("XIDError", xids("48"))
		}, ""},
		"a new code":          {func(m *member) { m.pulse("XIDError", xids("48, 119")) }, "Replace"},
		"a second report":     {func(m *member) { m.pulse("XIDError", xids("48")); m.pulse("XIDError", xids("48")) }, "Replace"},
		"a report that stays": {func(m *member) { m.set("XIDError", "True", xids("48")) }, "Replace"},
		"the old code, later": {func(m *member) { m.run(30 * time.Minute); m.pulse("XIDError", xids("48")) }, "Replace"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newRig(t).add("a")
			m.pulse("XIDError", xids("48, 56"))
			m.pulse("XIDError", xids("79"))
			m.expect("before the reboot", "RebootForXIDError")
			m.reboot()
			tc.after(m)
			m.run(5 * time.Minute)
			m.expect("after the reboot", tc.want)
			if m.node.Spec.Unschedulable != (tc.want != "") {
				t.Errorf("the node is cordoned: %t", m.node.Spec.Unschedulable)
			}
		})
	}
}

func TestAnXIDTooOldToBeReportedAgainExcusesNothing(t *testing.T) {
	m := newRig(t).add("a")
	m.pulse("XIDError", xids("48"))
	m.Pass(3 * time.Hour)
	m.reboot()
	m.pulse("XIDError", xids("48"))
	m.run(time.Minute)
	m.expect("after the reboot", "Replace")
}

func TestAReportDuringAHoldIsKeptAndCanBeDismissed(t *testing.T) {
	m := newRig(t).add("a", withJob)
	m.UserFreeze = "of an incident"
	m.pulse("XIDError", xids("48"))
	m.UserFreeze = ""
	m.run(3 * time.Minute)
	m.expect("after the hold", "RepairDeferred")

	delete(m.claim.Annotations, v1alpha1.AnnotationReportedFaults)
	m.Must(m.Client.Update(t.Context(), m.claim))
	m.run(0)
	if m.expect("once it is dismissed", ""); m.node.Spec.Unschedulable {
		t.Error("the node is still cordoned")
	}
}

func TestALinkThatFlapsWhileTheDriverLoadsCostsNoNode(t *testing.T) {
	m := newRig(t).add("a", func(m *member) { m.conditions().SetUnknown(karpv1.ConditionTypeInitialized) })
	m.set("IBLinkFlapping", "True", flapping)
	m.run(30 * time.Second)
	m.changeClaim(func() { m.conditions().SetTrue(karpv1.ConditionTypeInitialized) })
	m.run(30 * time.Second)
	m.set("IBLinkFlapping", "False", "")
	m.run(5 * time.Minute)
	m.expect("later", "")
}

func TestNVLinkCountsOnlyWithSeveralGPUs(t *testing.T) {
	for count, want := range map[string]string{"1": "", "8": "RebootForNVLinkDown"} {
		m := newRig(t).add("a", func(m *member) { m.claim.Labels[v1alpha1.LabelInstanceGPUCount] = count })
		m.set("NVLinkDown", "True", "NVLink issues detected: GPU 0")
		m.run(3 * time.Minute)
		m.expect("with "+count+" GPUs", want)
	}
}

func TestAReportThatIsOverBeforeTheNextLookIsCaught(t *testing.T) {
	m := newRig(t).add("a")
	w := &reportWatcher{Controller: m.c}
	for _, s := range []corev1.ConditionStatus{"True", "False"} {
		m.set("XIDError", s, xids("48"))
		w.notice(m.node)
	}
	request := reconcile.Request{NamespacedName: client.ObjectKeyFromObject(m.node)}
	w.Client = unwritable{m.Client}
	if _, err := w.flush(t.Context(), request); err == nil {
		t.Fatal("the report was written to an API server that is down")
	}
	w.Client = m.Client
	_, err := w.flush(t.Context(), request)
	m.Must(err)
	m.restart()
	m.run(2 * time.Minute)
	if m.expect("after the toleration", "RebootForXIDError"); len(w.pending) > 0 {
		t.Errorf("still pending: %v", w.pending)
	}
}

type unwritable struct{ client.Client }

func (unwritable) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	return errors.New("connection refused")
}

func TestAnAnnotationThatCannotBeReadIsDropped(t *testing.T) {
	for _, text := range []string{"", "null", "{", "[]", `{"Ready":{}}`, `{"XIDError":7}`} {
		m := newRig(t).add("a", func(m *member) {
			m.claim.Annotations = map[string]string{v1alpha1.AnnotationReportedFaults: text, v1alpha1.AnnotationRepair: text}
		})
		m.run(3 * time.Minute)
		if m.expect("with "+text, ""); len(m.claim.Annotations) > 0 {
			t.Errorf("%q leaves %v", text, m.claim.Annotations)
		}
	}
}
