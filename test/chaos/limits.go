package chaos

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// Amounts maps the resource names of a NodePool's limits to quantities. Memory is in GiB.
type Amounts map[string]int64

// The keys of Amounts.
const nodeCount, cpus, memoryGiB, gpus = "nodes", "cpu", "memory", "nvidia.com/gpu"

// limits has each NodePool's limits. The workloads of cappedPool and rationedPool ask for more than these allow.
// The other pools have room for their workloads and little else.
var limits = map[string]Amounts{
	cappedPool:   {nodeCount: cappedNodes},
	rationedPool: {gpus: cappedNodes, cpus: 12, memoryGiB: 84},
	staticPool:   {nodeCount: 3},
	burstPool:    {nodeCount: burstSize},
	"cpu":        {nodeCount: 11},
	"spot":       {nodeCount: 4, cpus: 16},
	"gpu":        {gpus: 6},
}

// withinLimits checks each NodePool's limits. A machine counts from when it has a VM until Azure accepts its delete. Surge VMs
// of an AKS upgrade do not count, and neither does a machine whose claim is gone, since a user can remove a claim at any time.
func (c *Checker) withinLimits(s Snapshot) error {
	if c.deleted == nil {
		c.deleted = map[string]bool{}
	}
	used, names := map[string]Amounts{}, map[string][]string{}
	for _, m := range s.Machines {
		// Remember the delete, because one that fails moves the machine out of the state Deleting.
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
