package azuresim

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
)

const (
	// drainTime is the shortest drain. It is long enough that a caller who polls Sim.VMs sees the node draining.
	drainTime = 3 * time.Second
	// drainPoll is how often a drain checks whether the pods have gone.
	drainPoll = time.Second

	defaultDrainMinutes = 30
)

// WatchPods makes drains wait while hasPods reports that a node has pods to evict. Until it is called, every node is empty.
// hasPods must not call the emulator.
func (s *Sim) WatchPods(hasPods func(node string) bool) {
	s.lockAndAdvance()
	defer s.mu.Unlock()
	s.hasPods = hasPods
}

// upgradeCluster upgrades each user pool and machine that has VMs and no running operation, including those whose last upgrade failed.
func (s *Sim) upgradeCluster() {
	for _, p := range s.sorted() {
		if p.spec.Mode != modeUser || p.op != nil || p.state != stateSucceeded && !p.upgradeFailed || len(p.vms) == 0 {
			continue
		}
		target := p.version
		if target.LessThan(s.controlPlane()) {
			target, p.spec.OrchestratorVersion = s.controlPlane(), minorOf(s.controlPlane())
		}
		s.upgrade(p, target)
	}
}

// upgrade adds a surge VM, drains and reimages the original VMs, and then drains and removes the surge VM. A
// machine that pins an image keeps that image.
func (s *Sim) upgrade(p *pool, target *version.Version) {
	s.begin(p, stateUpgrading)
	p.version, p.upgradeFailed = target, false
	if p.spec.NodeImageVersion == "" {
		p.release = s.latestRelease()
	}
	originals := slices.DeleteFunc(slices.Clone(p.vms), isSurge)
	for _, v := range originals {
		v.outdated = true
	}
	if p.surges() && !slices.ContainsFunc(p.vms, isSurge) {
		s.launch(p).surge = true
	}
	s.step(p, s.bootTime(p), func() {
		s.drainAll(p, originals, s.replaceDisk, func() {
			surge := slices.DeleteFunc(slices.Clone(p.vms), func(v *vm) bool { return !v.surge })
			s.drainAll(p, surge, func(p *pool, v *vm, done func()) { p.loseVM(v); done() }, func() { s.endUpgrade(p, nil) })
		})
	})
}

func isSurge(v *vm) bool { return v.surge }

// surges reports whether an upgrade adds an extra VM. It does not for a machine, for a spot pool, or if maxSurge is zero.
func (p *pool) surges() bool {
	return !p.isMachine() && !p.spec.spot() && strings.Trim(p.spec.UpgradeSettings.MaxSurge, "0%") != ""
}

// drainAll drains the VMs in parallel, and calls handle for each one once it is empty. When every handle has
// called done, drainAll calls next, or fails the upgrade if any drain timed out.
func (s *Sim) drainAll(p *pool, vms []*vm, handle func(p *pool, v *vm, done func()), next func()) {
	var undrained []*vm
	left := len(vms) + 1
	done := func() {
		switch left--; {
		case left > 0:
		case len(undrained) > 0:
			s.failUpgrade(p, undrained)
		default:
			next()
		}
	}
	deadline := s.now.Add(s.drainTimeout(p))
	for _, v := range vms {
		// AKS cordons a spot node, and evicts nothing from it.
		v.draining, v.cordoned = !p.spec.spot(), p.spec.spot()
		var check func()
		check = func() {
			switch {
			case !s.blocksDrain(p, v):
				handle(p, v, done)
			case s.now.Before(deadline):
				s.step(p, drainPoll, check)
			default:
				undrained = append(undrained, v)
				done()
			}
		}
		s.step(p, drainTime, check)
	}
	done()
}

func (s *Sim) blocksDrain(p *pool, v *vm) bool {
	return !p.spec.spot() && !s.faults.forceUpgrade && slices.Contains(p.vms, v) && s.hasPods(v.name)
}

func (s *Sim) drainTimeout(p *pool) time.Duration {
	timeout := time.Duration(ptr.Deref(p.spec.UpgradeSettings.DrainTimeoutInMinutes, defaultDrainMinutes)) * time.Minute
	if s.faults.drainTimeout > 0 {
		return min(timeout, s.faults.drainTimeout)
	}
	return timeout
}

// replaceDisk stops a VM, and starts it from the pool's image.
func (s *Sim) replaceDisk(p *pool, v *vm, done func()) {
	v.down = true
	s.step(p, max(s.bootTime(p), restartTime), func() {
		s.reimage(p, v)
		done()
	})
}

func (s *Sim) reimage(p *pool, v *vm) {
	v.version, v.release = p.version, p.release
	v.outdated, v.draining, v.cordoned, v.quarantined = false, false, false, false
	v.reimages++
	s.boot(p, v)
}

// failUpgrade ends an upgrade whose drain timed out. The undrained VMs keep their pods, and
// undrainableNodeBehavior decides whether they stay cordoned.
func (s *Sim) failUpgrade(p *pool, undrained []*vm) {
	quarantine := p.spec.UpgradeSettings.UndrainableNodeBehavior == "Cordon"
	for _, v := range undrained {
		v.draining, v.quarantined = false, quarantine
		v.node = s.describeNode(p, v)
	}
	if !quarantine {
		p.vms = slices.DeleteFunc(p.vms, func(v *vm) bool { return v.surge && !slices.Contains(undrained, v) })
	}
	p.upgradeFailed = true
	s.endUpgrade(p, detail("UpgradeFailed",
		"Drain node %s failed when evicting a pod. Eviction failed with Too many Requests error. This is often caused by a restrictive Pod Disruption Budget (PDB) policy.",
		undrained[0].name))
}

// endUpgrade ends a pool's upgrade. If it was the last of a cluster upgrade and any pool's failed, the cluster becomes Failed.
func (s *Sim) endUpgrade(p *pool, cause *errorDetail) {
	s.end(p, cause)
	failed := false
	for other := range s.all {
		if other.state == stateUpgrading {
			return
		}
		failed = failed || other.upgradeFailed
	}
	if failed && s.faults.cluster == clusterUpgrading {
		s.faults.cluster = clusterFailed
	}
}

// cutUpgradeShort finishes an upgrade at once, when the fault ends. A running node that still has pods keeps its old version.
func (s *Sim) cutUpgradeShort(p *pool) {
	p.vms = slices.DeleteFunc(p.vms, isSurge)
	for _, v := range p.vms {
		switch {
		case !v.outdated:
		case v.down || !s.hasPods(v.name):
			s.reimage(p, v)
		default:
			p.version, p.release = v.version, v.release
			v.outdated, v.draining, v.cordoned, v.quarantined = false, false, false, false
			v.node = s.describeNode(p, v)
		}
	}
	s.end(p, nil)
}
