package azuresim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// faults is everything that Clear undoes. Unless noted, maps are keyed by a size's name.
type faults struct {
	// quotas is keyed by a quota's name, and unpriced by a size's, both in lower case.
	quotas        map[string]int
	unpriced      map[string]bool
	dropped       map[string]bool
	gpuCounts     map[string]int
	lostMiB       map[string]int
	slowBoot      map[string]time.Duration
	noGPU, noJoin defects
	soldOut       []soldOut
	extended      map[string][]extendedResource
	agentDelay    time.Duration
	agentTaint    corev1.Taint

	throttleReads, throttleWrites bool
	retryAfter                    time.Duration
	armDown, pricesDown           bool
	forbidCompute                 bool
	forbidReads, forbidWrites     bool
	slowPut                       time.Duration
	// The next slowAccepts creates wait for acceptDelay, in pendingCreates.
	slowAccepts       int
	acceptDelay       time.Duration
	pendingCreates    []*pendingCreate
	priceLimit        *priceLimit
	retiredAPIs       []string
	deniedTags        []string
	requireEncryption bool

	cluster    clusterState
	systemPool func(*poolProperties)
	// drainTimeout shortens that of every pool, unless it is zero.
	drainTimeout time.Duration
	forceUpgrade bool

	deleteFails, restartFails, kubeletAhead, keepNodes, vnetRace, quotaLags bool

	// cleared is closed by Clear, to let go of held replies.
	cleared chan struct{}
}

func noFaults() faults {
	return faults{
		quotas: map[string]int{}, unpriced: map[string]bool{}, dropped: map[string]bool{},
		gpuCounts: map[string]int{}, lostMiB: map[string]int{}, slowBoot: map[string]time.Duration{},
		noGPU: defects{}, noJoin: defects{}, cleared: make(chan struct{}),
		extended: map[string][]extendedResource{}, agentDelay: defaultAgentDelay, agentTaint: operatorTaint(),
	}
}

func (f *faults) throttles(r *request) bool {
	return f.throttleWrites || f.throttleReads && r.isRead()
}

// soldOut matches every zone, placement or capacity type where it names none. Without a code, one follows from those.
type soldOut struct{ size, zone, placement, capacityType, code string }

// A request is zonal if it names a zone.
const (
	placementZonal    = "zonal"
	placementRegional = "regional"
)

// defects counts how many more machines of each size are made faulty.
type defects map[string]int

func (d defects) claim(size string) bool {
	if d[size] == 0 {
		return false
	}
	d[size]--
	return true
}

// Inject starts a fault or makes an event happen. FaultUsage lists the kinds
// and their arguments. After an error nothing has changed.
func (s *Sim) Inject(kind string, args map[string]string) error {
	i := slices.IndexFunc(faultKinds, func(k faultKind) bool { return k.name == kind })
	if i < 0 {
		names := make([]string, len(faultKinds))
		for i, k := range faultKinds {
			names[i] = k.name
		}
		return fmt.Errorf("unknown fault %q, want one of %s", kind, strings.Join(names, ", "))
	}
	k := faultKinds[i]
	s.lock()
	defer s.mu.Unlock()
	a := &arguments{sim: s, values: args}
	a.checkKeys(k.usage)
	apply := k.parse(s, a)
	if a.err != nil {
		return fmt.Errorf("fault %s: %w (usage: %s)", kind, a.err, k.synopsis())
	}
	apply()
	return nil
}

// Clear ends every fault. What has happened stays: events, and the defects of machines already made.
func (s *Sim) Clear() {
	s.lock()
	defer s.mu.Unlock()
	s.setClusterState("")
	for p := range s.all {
		for _, v := range p.vms {
			v.conditions = slices.DeleteFunc(v.conditions, func(c heldCondition) bool { return c.injected })
			v.repeatPulse = nil
			if v.gpuLoss != nil {
				v.gpuLoss = nil
				v.node = s.describe(p, v)
			}
		}
	}
	close(s.faults.cleared)
	pending := s.faults.pendingCreates
	s.faults = noFaults()
	for _, create := range pending {
		create.accept()
	}
}

func (s *Sim) setClusterState(state clusterState) {
	if s.faults.cluster == clusterUpgrading && state != clusterUpgrading {
		s.faults.cluster = state
		for p := range s.all {
			if p.state == stateUpgrading {
				s.cutUpgradeShort(p)
			}
		}
	}
	s.faults.cluster = state
	if state == clusterUpgrading {
		s.upgradeCluster()
	}
}

// FaultUsage describes every fault, for help text.
func FaultUsage() string {
	var b strings.Builder
	for _, k := range faultKinds {
		fmt.Fprintf(&b, "  %s\n      %s\n", k.synopsis(), k.effect)
	}
	return b.String()
}
