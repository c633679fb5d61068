package chaos

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// Amounts are quantities by the names that a NodePool's limits use. Memory is in GiB.
type Amounts map[string]int64

// The keys of Amounts.
const nodeCount, cpus, memoryGiB, gpus = "nodes", "cpu", "memory", "nvidia.com/gpu"

// limits has those of each NodePool. The pools cappedPool and rationedPool are asked for more than they allow.
// The others have room for their workloads and little else.
var limits = map[string]Amounts{
	cappedPool:   {nodeCount: cappedNodes},
	rationedPool: {gpus: cappedNodes, cpus: 12, memoryGiB: 84},
	staticPool:   {nodeCount: 3},
	burstPool:    {nodeCount: burstSize},
	"cpu":        {nodeCount: 11},
	"spot":       {nodeCount: 4, cpus: 16},
	"gpu":        {gpus: 6},
}

// withinLimits counts each machine that has a VM until Azure has accepted its delete. A machine whose claim is gone
// is left out, because a user can take a claim away at any time, and so is the surge of AKS's own upgrade.
func (c *Checker) withinLimits(s Snapshot) error {
	if c.deleted == nil {
		c.deleted = map[string]bool{}
	}
	used, names := map[string]Amounts{}, map[string][]string{}
	for _, m := range s.Machines {
		// A delete that fails leaves the machine in another state.
		c.deleted[m.id()] = c.deleted[m.id()] || m.State == deleting
		claim, claimed := s.claim(m.Claim)
		if m.foreign() || m.VMs == 0 || c.deleted[m.id()] || !claimed {
			continue
		}
		if used[claim.Pool] == nil {
			used[claim.Pool] = Amounts{}
		}
		size := sizes[m.Size]
		for name, amount := range (Amounts{nodeCount: 1, cpus: size.cpus, memoryGiB: size.memoryGiB, gpus: size.gpus}) {
			used[claim.Pool][name] += amount
		}
		names[claim.Pool] = append(names[claim.Pool], m.id())
	}
	var errs []error
	for _, pool := range slices.Sorted(maps.Keys(used)) {
		for _, name := range slices.Sorted(maps.Keys(limits[pool])) {
			if got, most := used[pool][name], limits[pool][name]; got > most {
				errs = append(errs, broken(ErrLimit, "NodePool %s allows %d of %s, and has %d in %s", pool, most, name, got, strings.Join(names[pool], ", ")))
			}
		}
	}
	return errors.Join(errs...)
}
