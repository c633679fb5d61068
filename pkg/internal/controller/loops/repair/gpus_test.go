package repair

import (
	"fmt"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

func withDRA(m *member) {
	m.claim.Labels[v1alpha1.LabelGPUPlugin], m.claim.Labels[v1alpha1.LabelGPUDevices] = v1alpha1.GPUPluginDRA, "8"
	m.claim.Status.Allocatable, m.node.Status.Allocatable = nil, nil
	m.offer(8)
}

// offer has the device plug-in or the DRA driver advertise a number of GPUs.
func (m *member) offer(gpus int) {
	if m.claim.Labels[v1alpha1.LabelGPUPlugin] != v1alpha1.GPUPluginDRA {
		m.changeNode(func() { m.node.Status.Allocatable = backendfake.Resources(nvidiaGPU, fmt.Sprint(gpus)) })
		return
	}
	slice := &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
		Driver: "gpu.nvidia.com", NodeName: new(m.node.Name), Devices: make([]resourcev1.Device, gpus),
		Pool: resourcev1.ResourcePool{Name: m.node.Name, ResourceSliceCount: 1},
	}}
	slice.Name = m.node.Name
	if m.Must(client.IgnoreNotFound(m.Client.Delete(m.t.Context(), slice))); gpus > 0 {
		m.Must(m.Client.Create(m.t.Context(), slice))
	}
}

func withEitherPlugin(t *testing.T, test func(*testing.T, func(*member))) {
	t.Run("device plug-in", func(t *testing.T) { test(t, func(*member) {}) })
	t.Run("DRA", func(t *testing.T) { test(t, withDRA) })
}

func TestANodeThatLosesGPUsIsRepaired(t *testing.T) {
	withEitherPlugin(t, func(t *testing.T, plugin func(*member)) {
		for _, left := range []int{0, 7} {
			m := newRig(t).add("a", plugin)
			// Restarts of the plug-in do not add up.
			for range 3 {
				m.offer(0)
				m.run(8 * time.Minute)
				m.expect("while the plug-in restarts", "")
				m.offer(8)
				m.run(time.Minute)
			}
			m.offer(left)
			m.run(11 * time.Minute)
			m.expect("after the toleration", "Replace")
			m.restart()
			m.run(0)
			m.expect("after a restart", "Replace")
		}
	})
}

func TestLostGPUsOnlyCordonALongJob(t *testing.T) {
	withEitherPlugin(t, func(t *testing.T, plugin func(*member)) {
		m := newRig(t).add("a", plugin, withJob)
		m.offer(0)
		m.run(20 * time.Minute)
		m.expect("under the job", "RepairDeferred")
		m.offer(8)
		m.run(0)
		if m.expect("with the GPUs back", ""); m.node.Spec.Unschedulable {
			t.Error("the node is still cordoned")
		}
	})
}

func TestSomethingLooksAgainAtAHealthyDRANode(t *testing.T) {
	m := newRig(t).add("a", withDRA)
	if result, err := m.c.Reconcile(t.Context(), m.claim); err != nil || result.RequeueAfter == 0 || result.RequeueAfter > time.Minute {
		t.Errorf("got %+v and %v", result, err)
	}
}

func TestAPluginThatIsGoneEverywhereCostsNoNode(t *testing.T) {
	withEitherPlugin(t, func(t *testing.T, plugin func(*member)) {
		r := newRig(t)
		a, b, c := r.add("a", plugin), r.add("b", plugin), r.add("c", plugin)
		for _, m := range r.members {
			m.offer(0)
		}
		r.run(20 * time.Minute)
		r.restart()
		r.run(0)
		for _, m := range r.members {
			m.expect("without the plug-in", "")
			m.expectWait("without the plug-in", nodes.WaitTooManyUnhealthy)
		}
		a.offer(8)
		b.offer(8)
		r.run(8 * time.Minute)
		c.expect("while the plug-in comes back", "")
		r.run(3 * time.Minute)
		c.expect("when it alone has no GPUs", "Replace")
	})
}

func TestANewNodeWithItsGPUsShowsThatThePluginWorks(t *testing.T) {
	r := newRig(t)
	a, b := r.add("a"), r.add("b")
	a.offer(0)
	b.offer(0)
	r.run(15 * time.Minute)
	a.expect("before", "")
	r.add("new")
	r.run(11 * time.Minute)
	a.expect("after", "Replace")
}

func TestGPUsThatAreOfferedUnderAnotherNameAreNotLost(t *testing.T) {
	m := newRig(t).add("a")
	m.changeNode(func() {
		m.node.Status.Allocatable = backendfake.Resources(nvidiaGPU, "0", "nvidia.com/mig-1g.10gb", "56")
	})
	m.run(15 * time.Minute)
	m.expect("with MIG", "")
}

func TestKAITOsNodeCanLoseOnlyGPUsThatItHad(t *testing.T) {
	m := newRig(t).add("a", ofKAITO, func(m *member) {
		// gpu-provisioner leaves neither on its claims.
		delete(m.claim.Labels, v1alpha1.LabelInstanceGPUManufacturer)
		m.claim.Status.Allocatable = nil
	})
	m.offer(0)
	if m.run(15 * time.Minute); m.givenUp() {
		t.Fatal("it was given up while it waited for its driver")
	}
	m.offer(8)
	m.run(0)
	m.restart()
	m.offer(0)
	m.run(10 * time.Minute)
	if repair, _ := nodes.RepairOf(m.claim); m.claim.DeletionTimestamp.IsZero() || repair.Fault != "GPUCountDropped" {
		t.Errorf("the claim was deleted at %v, with the record %+v", m.claim.DeletionTimestamp, repair)
	}
}
