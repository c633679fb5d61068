package azuresim_test

import (
	"strings"
	"testing"
	"time"
)

func (e *env) reboot(pool string) {
	must(e.restart(e.vm(pool)))
	e.clock.Step(2 * time.Second)
}

func TestPulse(t *testing.T) {
	for _, tc := range []struct{ kind, args, reason, ending string }{
		{"XIDError", "", "XIDErrorIsPresent", "XID error-codes found: 48, 56. FaultCode: NHC2001"},
		{"XIDError", "codes=79 again=true", "XIDErrorIsPresent", "XID error-codes found: 79. FaultCode: NHC2001"},
		{"IBLinkFlapping", "again=true", "IBLinkFlapping", "within 6 hours. FaultCode: NHC2005"},
	} {
		t.Run(tc.kind+" "+tc.args, func(t *testing.T) {
			e := newEnv(t)
			e.apply("a", sized(t4))
			e.inject("pulse node=" + e.vm("a").NodeName + " type=" + tc.kind + " " + tc.args)
			e.clock.Step(time.Minute - 1)
			equal(t, "during the check", conditions(e.vm("a")), tc.kind+"=True")
			equal(t, "reason", e.vm("a").Conditions[0].Reason, tc.reason)
			equal(t, "message", strings.HasSuffix(e.vm("a").Conditions[0].Message, tc.ending), true)
			e.clock.Step(1)
			equal(t, "after it", conditions(e.vm("a")), tc.kind+"=False")
			for _, want := range []bool{strings.Contains(tc.args, "again"), false} {
				e.reboot("a")
				e.clock.Step(time.Second)
				equal(t, "pulses after a reboot", conditions(e.vm("a")) == tc.kind+"=True", want)
			}
		})
	}
	e := newEnv(t)
	equal(t, "a code that AKS ignores is refused", e.tryInject("pulse type=XIDError codes=13 node="+e.vm("system").NodeName) != nil, true)
}

func TestAdvisoryKeepsTheVMUntilItBecomesANotice(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(t4, `"scaleSetPriority":"Spot"`))
	e.inject("advisory node=" + e.vm("a").NodeName)
	e.clock.Step(time.Hour)
	advice := e.vm("a").Conditions[0]
	equal(t, "advice", conditions(e.vm("a"))+" "+advice.Reason, "PreemptionScheduled=True SpotEvictionIncoming")
	equal(t, "its message", strings.HasPrefix(advice.Message, "SpotRebalanceRecommendation Advisory: Thu, 1 Oct"), true)

	e.inject("evict node=" + e.vm("a").NodeName)
	notice := e.vm("a").Conditions[0]
	equal(t, "the notice's message", strings.HasPrefix(notice.Message, "Preempt Scheduled: "), true)
	notice.Message = advice.Message
	equal(t, "all but the message", notice, advice)
}

func TestEvictionThatHasStarted(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(t4, `"scaleSetPriority":"Spot"`))
	e.inject("evict started=true only=VMEventScheduled node=" + e.vm("a").NodeName)
	equal(t, "notice", conditions(e.vm("a"))+" "+e.vm("a").Conditions[0].Message, "VMEventScheduled=True Preempt Started.")
	e.clock.Step(10 * time.Second)
	equal(t, "VMs that are billed", *e.sim.Machines()[0].VMs, 0)
}

func TestLoseGPUs(t *testing.T) {
	for args, want := range map[string][]int{ // capacity, allocatable, and allocatable after a reboot
		"":                 {0, 0, 4},
		"left=3":           {3, 3, 4},
		"only=allocatable": {4, 0, 4},
		"sticky=true":      {0, 0, 0},
	} {
		t.Run(args, func(t *testing.T) {
			e := newEnv(t)
			e.apply("a", sized("Standard_NC64as_T4_v3"))
			e.inject("lose-gpus node=" + e.vm("a").NodeName + " " + args)
			lost := e.vm("a")
			e.reboot("a")
			equal(t, "GPUs", []int{int(lost.Capacity.Name("nvidia.com/gpu", "").Value()), gpus(lost), gpus(e.vm("a"))}, want)
			equal(t, "ready", lost.Ready, true)
			e.sim.Clear()
			equal(t, "GPUs once cleared", gpus(e.vm("a")), 4)
		})
	}
}

func TestExtendedResourceComesAfterReady(t *testing.T) {
	e := newEnv(t)
	e.inject("resource size=" + t4 + " name=rdma/ib count=8 delay=30s")
	must(e.put("a", sized(t4)))
	for _, step := range []struct {
		after time.Duration
		want  int64
	}{{bootDelay, 0}, {29 * time.Second, 0}, {time.Second, 8}} {
		e.clock.Step(step.after)
		vm := e.vm("a")
		equal(t, "rdma/ib", vm.Allocatable.Name("rdma/ib", "").Value(), step.want)
	}
}
