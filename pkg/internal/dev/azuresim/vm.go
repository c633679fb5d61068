package azuresim

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
)

const restartTime = 2 * time.Second

// vm is an instance of a pool's scale set, or a machine's VM.
type vm struct {
	instance       int
	name, zone, ip string
	version        *version.Version
	release        release

	// These defects come from the faults that were active when the VM was launched.
	noGPUs, neverJoins bool
	lostMiB            int
	// extended are the resources that device plug-ins other than the GPU's advertise.
	extended []extendedResource
	// The node has agentTaint, or lacks routes, until networkReady.
	agentTaint   corev1.Taint
	networkReady time.Time

	// gpuLoss is set while GPUs that worked are missing.
	gpuLoss *gpuLoss
	// repeatPulse, if set, reports a pulse fault again after the next boot.
	repeatPulse func()

	// created is when the API began to list the VM, and is zero until then.
	created      time.Time
	firstBoot    time.Time
	booted, down bool
	// These fields track the VM's part in an upgrade.
	surge, outdated, draining, cordoned, quarantined bool
	reimages                                         int

	bootID     string
	conditions []vmCondition
	// node caches the result of describeNode.
	node VM
}

type vmCondition struct {
	corev1.NodeCondition
	// sticky conditions survive a reboot.
	sticky bool
	// injected conditions are removed by Sim.Clear.
	injected bool
}

func (v *vm) listed() bool { return !v.created.IsZero() }

func (v *vm) joined() bool { return v.booted && !v.neverJoins }

func (s *Sim) addVM(p *pool) *vm {
	s.vmsMade++
	host := s.vmsMade + 3 // Azure reserves the first four addresses of a subnet.
	suffix := strconv.FormatInt(int64(p.nextInstance), 36)
	v := &vm{
		instance: p.nextInstance,
		name:     fmt.Sprintf("%s%06s", p.scaleSet(), suffix),
		zone:     p.zoneOf(len(p.vms)),
		ip:       netip.AddrFrom4([4]byte{10, 224, byte(host >> 8), byte(host)}).String(),
		version:  p.version,
		release:  p.release,
	}
	if p.isMachine() {
		v.name = p.machineNodeName()
	}
	p.nextInstance++
	p.vms, p.newest = append(p.vms, v), v
	return v
}

// boot starts or restarts a VM. A restart clears the faults that are not sticky.
func (s *Sim) boot(p *pool, v *vm) {
	v.created, v.booted, v.down = cmp.Or(v.created, s.now), true, false
	v.bootID, v.firstBoot = newGUID(), cmp.Or(v.firstBoot, s.now)
	if v.gpuLoss != nil && !v.gpuLoss.sticky {
		v.gpuLoss = nil
	}
	if v.repeatPulse != nil {
		s.after(firstCheck, v.repeatPulse)
		v.repeatPulse = nil
	}
	v.conditions = slices.DeleteFunc(v.conditions, func(c vmCondition) bool { return !c.sticky })
	v.node = s.describeNode(p, v)
}

// report returns the VM as its kubelet would report it now.
func (s *Sim) report(p *pool, v *vm) VM {
	halted := p.managed && s.faults.cluster.halted()
	running := !v.down && !halted
	node := v.node
	node.Ready, node.BootID, node.Draining = running, v.bootID, v.draining
	node.Cordoned, node.Reimages = v.cordoned || v.quarantined, v.reimages
	s.reportNetwork(v, &node)
	for _, c := range v.conditions {
		if c.Type == corev1.NodeReady {
			if !running {
				continue
			}
			node.Ready = c.Status == corev1.ConditionTrue
		}
		node.Conditions = append(node.Conditions, c.NodeCondition)
	}
	return node
}

// setCondition replaces any condition of the same type, and so resets its transition time.
func (s *Sim) setCondition(v *vm, c vmCondition) {
	c.LastTransitionTime = metav1.NewTime(s.now)
	c.LastHeartbeatTime = c.LastTransitionTime
	others := slices.DeleteFunc(v.conditions, func(old vmCondition) bool { return old.Type == c.Type })
	others = append(others, c)
	slices.SortFunc(others, func(a, b vmCondition) int { return strings.Compare(string(a.Type), string(b.Type)) })
	v.conditions = others
}

// loseVM removes a VM, as an eviction does. The pool's state and count do not change, so a client can tell only
// from the pool's list of machines, or from a machine's vmState.
func (p *pool) loseVM(v *vm) {
	p.vms = slices.DeleteFunc(p.vms, func(other *vm) bool { return other == v })
}

func vmID(nodeGroup string, p *pool, v *vm) string {
	compute := "/subscriptions/" + SubscriptionID + "/resourceGroups/" + nodeGroup + "/providers/Microsoft.Compute"
	if p.isMachine() {
		return compute + "/virtualMachines/" + v.name
	}
	return fmt.Sprintf("%s/virtualMachineScaleSets/%s/virtualMachines/%d", compute, p.scaleSet(), v.instance)
}
