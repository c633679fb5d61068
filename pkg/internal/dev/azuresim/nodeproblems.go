package azuresim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// This file has the faults that Node Problem Detector and the device plug-ins report about a running node.

const (
	// checkInterval is how often Node Problem Detector runs a GPU check, and firstCheck how soon after a boot.
	checkInterval = time.Minute
	firstCheck    = time.Second

	preemptionScheduled = "PreemptionScheduled"
	vmEventScheduled    = "VMEventScheduled"
	// eventDate does not pad the day, as Azure's scheduled events may not.
	eventDate = "Mon, 2 Jan 2006 15:04:05 GMT"
	eventHelp = "For more information, see https://aka.ms/aks/scheduledevents."
)

// reportedXIDs are the XID error codes that AKS's GPU check reports. It ignores all others.
var reportedXIDs = strings.Fields("48 56 57 58 62 63 64 65 68 69 73 74 79 80 81 92 119 120")

// announceEvent sets the node condition for a scheduled event. If the condition is already True, it keeps its transition time.
func (s *Sim) announceEvent(v *vm, kind corev1.NodeConditionType, message string, injected bool) {
	reason := vmEventScheduled
	if kind == preemptionScheduled {
		reason = "SpotEvictionIncoming"
	}
	for i := range v.conditions {
		if c := &v.conditions[i]; c.Type == kind && c.Status == corev1.ConditionTrue {
			c.Reason, c.Message, c.sticky, c.injected = reason, message, true, injected
			return
		}
	}
	condition := corev1.NodeCondition{Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message}
	s.setCondition(v, vmCondition{NodeCondition: condition, sticky: true, injected: injected})
}

func advisoryFault(s *Sim, a *arguments) func() {
	_, v := a.node()
	return func() {
		// An advisory has a date that looks like an eviction deadline, but the VM keeps running.
		date := s.now.Add(30 * time.Second).UTC().Format(eventDate)
		s.announceEvent(v, preemptionScheduled, "SpotRebalanceRecommendation Advisory: "+date+". "+eventHelp+" EventId: "+newGUID(), true)
	}
}

func evictFault(s *Sim, a *arguments) func() {
	p, v := a.node()
	notice, kinds := a.duration("notice", 10*time.Second), []string{preemptionScheduled, vmEventScheduled}
	if only := a.oneOf("only", kinds...); only != "" {
		kinds = []string{only}
	}
	message := "Preempt Scheduled: " + s.now.Add(notice).UTC().Format(eventDate) + ". " + eventHelp + " EventId: " + newGUID()
	if a.flag("started") {
		message = "Preempt Started."
	}
	return func() {
		for _, kind := range kinds {
			s.announceEvent(v, corev1.NodeConditionType(kind), message, false)
		}
		s.after(notice, func() { p.loseVM(v) })
	}
}

func pulseFault(s *Sim, a *arguments) func() {
	_, v := a.node()
	kind, length, again := a.oneOf("type", "XIDError", "IBLinkFlapping"), a.duration("for", checkInterval), a.flag("again")
	bad := corev1.NodeCondition{
		Type: corev1.NodeConditionType(kind), Status: corev1.ConditionTrue, Reason: kind,
		Message: "Linkflap event detected: 2 IB link flaps within 6 hours. FaultCode: NHC2005",
	}
	if kind == "XIDError" {
		codes := strings.Split(cmp.Or(a.values["codes"], "48,56"), ",")
		if slices.ContainsFunc(codes, func(code string) bool { return !slices.Contains(reportedXIDs, code) }) {
			a.want("codes", "some of those that AKS reports: "+strings.Join(reportedXIDs, ","))
		}
		bad.Reason, bad.Message = "XIDErrorIsPresent", "XID error-codes found: "+strings.Join(codes, ", ")+". FaultCode: NHC2001"
	} else if a.has("codes") {
		a.failf("codes needs type=XIDError")
	}
	return func() {
		s.pulse(v, bad, length)
		if again {
			// The real check records in /tmp what it has reported. A reboot empties /tmp, so it reports the same error again.
			v.repeatPulse = func() { s.pulse(v, bad, length) }
		}
	}
}

// pulse sets a condition for the given time. It then turns the condition False, unless it was replaced or removed meanwhile.
func (s *Sim) pulse(v *vm, bad corev1.NodeCondition, length time.Duration) {
	s.setCondition(v, vmCondition{NodeCondition: bad, injected: true})
	began := s.now
	s.after(length, func() {
		if slices.ContainsFunc(v.conditions, func(c vmCondition) bool { return c.Type == bad.Type && c.LastTransitionTime.Time.Equal(began) }) {
			good := corev1.NodeCondition{Type: bad.Type, Status: corev1.ConditionFalse, Reason: "No" + string(bad.Type)}
			s.setCondition(v, vmCondition{NodeCondition: good, injected: true})
		}
	})
}

// gpuLoss is the fault lose-gpus on one node. left is the number of GPUs that still work.
type gpuLoss struct {
	left int
	// keepsCapacity leaves the lost GPUs in the capacity, as unhealthy devices. A sticky loss survives a reboot.
	keepsCapacity, sticky bool
}

func loseGPUsFault(s *Sim, a *arguments) func() {
	p, v := a.node()
	loss := &gpuLoss{left: a.number("left", 0, 0), keepsCapacity: a.oneOf("only", "allocatable") != "", sticky: a.flag("sticky")}
	if a.err != nil {
		return nil
	}
	gpus := newGPUNode(p, v)
	if have := max(gpus.advertised(), len(gpus.devices(v.name))); loss.left >= have {
		a.failf("the node %q has %d GPUs, and left must be fewer", v.name, have)
	}
	return func() {
		v.gpuLoss = loss
		v.node = s.describeNode(p, v)
	}
}

// extendedResource is a resource that a node starts to advertise, as if through a device plug-in, delay after its first boot.
type extendedResource struct {
	name  corev1.ResourceName
	count int
	delay time.Duration
}

func resourceFault(s *Sim, a *arguments) func() {
	size, name := a.size().Name, a.values["name"]
	if len(validation.IsQualifiedName(name)) > 0 || !strings.Contains(name, "/") && !strings.HasPrefix(name, corev1.ResourceHugePagesPrefix) {
		a.want("name", "an extended resource such as rdma/ib")
	}
	r := extendedResource{name: corev1.ResourceName(name), count: a.number("count", 0, 0), delay: a.duration("delay", 2*time.Second)}
	return func() { s.faults.extended[size] = append(s.faults.extended[size], r) }
}
