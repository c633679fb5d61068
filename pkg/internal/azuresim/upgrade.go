package azuresim

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// drainTime is long enough for whoever polls VMs to see a node drain.
const drainTime = 3 * time.Second

// upgradeCluster upgrades each user pool and machine that is at rest.
func (s *Sim) upgradeCluster() {
	for _, p := range s.sorted() {
		if p.spec.Mode != modeUser || p.state != stateSucceeded || len(p.vms) == 0 {
			continue
		}
		target := p.version
		if target.LessThan(s.controlPlane()) {
			target, p.spec.OrchestratorVersion = s.controlPlane(), minorOf(s.controlPlane())
		}
		s.upgrade(p, target)
	}
}

// upgrade adds a surge machine, drains and reimages the others, and then drains and removes the surge.
// A machine has no surge, and keeps an image that it pins.
func (s *Sim) upgrade(p *pool, target *version.Version) {
	s.begin(p, stateUpgrading)
	p.version = target
	if p.spec.NodeImageVersion == "" {
		p.release = s.latestRelease()
	}
	originals := slices.Clone(p.vms)
	each := func(change func(*vm)) func() {
		return func() {
			for _, v := range originals {
				change(v)
			}
		}
	}
	for _, v := range originals {
		v.outdated = true
	}

	surged := s.bootTime(p)
	drained := surged + drainTime
	reimaged := drained + max(s.bootTime(p), restartTime)
	if !p.isMachine() {
		surge := s.launch(p)
		surge.surge = true
		s.step(p, reimaged, func() { surge.draining = true })
	}
	s.step(p, surged, each(func(v *vm) { v.draining = true }))
	s.step(p, drained, each(func(v *vm) { v.down = true }))
	s.step(p, reimaged, each(func(v *vm) { s.reimage(p, v) }))
	s.step(p, reimaged+drainTime, func() { s.completeUpgrade(p) })
}

func (s *Sim) reimage(p *pool, v *vm) {
	v.version, v.release = p.version, p.release
	v.outdated, v.draining = false, false
	s.boot(p, v)
}

// completeUpgrade does at once whatever is left of an upgrade.
func (s *Sim) completeUpgrade(p *pool) {
	p.vms = slices.DeleteFunc(p.vms, func(v *vm) bool { return v.surge })
	for _, v := range p.vms {
		if v.outdated {
			s.reimage(p, v)
		}
	}
	s.end(p, nil)
}
