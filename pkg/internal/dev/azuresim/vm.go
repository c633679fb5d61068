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

	// Defects, fixed when the machine is made.
	noGPUs, neverJoins bool
	lostMiB            int
	// extended are the resources of other device plug-ins than the GPUs'.
	extended []extendedResource
	// The node has agentTaint, or lacks routes, until networkReady.
	agentTaint   corev1.Taint
	networkReady time.Time

	// gpuLoss is set while GPUs that worked are missing.
	gpuLoss *gpuLoss
	// repeatPulse runs after the next boot.
	repeatPulse func()

	// created is when the API began to list it.
	created      time.Time
	firstBoot    time.Time
	booted, down bool
	// The parts of an upgrade.
	surge, outdated, draining, cordoned, quarantined bool
	reimages                                         int

	bootID     string
	conditions []heldCondition
	// node is the part of the kubelet's report that seldom changes.
	node VM
}

type heldCondition struct {
	corev1.NodeCondition
	// sticky conditions survive a reboot.
	sticky bool
	// injected conditions end with Clear.
	injected bool
}

func (v *vm) listed() bool { return !v.created.IsZero() }

func (v *vm) joined() bool { return v.booted && !v.neverJoins }

func (s *Sim) addVM(p *pool) *vm {
	s.vmsMade++
	host := s.vmsMade + 3 // Azure keeps the first addresses of a subnet.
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

// boot brings a machine up, for the first time or again.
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
	v.conditions = slices.DeleteFunc(v.conditions, func(c heldCondition) bool { return !c.sticky })
	v.node = s.describe(p, v)
}

// report is what the kubelet says now.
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
func (s *Sim) setCondition(v *vm, c heldCondition) {
	c.LastTransitionTime = metav1.NewTime(s.now)
	c.LastHeartbeatTime = c.LastTransitionTime
	others := slices.DeleteFunc(v.conditions, func(old heldCondition) bool { return old.Type == c.Type })
	others = append(others, c)
	slices.SortFunc(others, func(a, b heldCondition) int { return strings.Compare(string(a.Type), string(b.Type)) })
	v.conditions = others
}

// lose leaves the pool's state and count as they are: only its machine list, or a machine's vmState, tells.
func (p *pool) lose(v *vm) {
	p.vms = slices.DeleteFunc(p.vms, func(other *vm) bool { return other == v })
}

func vmID(nodeGroup string, p *pool, v *vm) string {
	compute := "/subscriptions/" + SubscriptionID + "/resourceGroups/" + nodeGroup + "/providers/Microsoft.Compute"
	if p.isMachine() {
		return compute + "/virtualMachines/" + v.name
	}
	return fmt.Sprintf("%s/virtualMachineScaleSets/%s/virtualMachines/%d", compute, p.scaleSet(), v.instance)
}
