package chaos

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// mostFruitless is how many machines may come up in vain for one pod.
const mostFruitless = 3

// servedAfter is how long a pod must stay on a node to count as having run there. One that is displaced stays a second or two.
const servedAfter = 10 * time.Second

// The troublemakers are Deployments of one pod. Each has a NodePool and a NodeClass of its own name, and no move aims at
// those. So every machine of such a pool was bought for that pod, whatever Joiner has recorded.
const (
	// crowded fits its pool's small size, until a DaemonSet follows lateLabel there and displaces it.
	crowded = "crowded"
	// evicted is thrown off each node by a taint that an agent sets after the node has joined.
	evicted = "evicted"
	// gpuless asks for a GPU of a size whose GPUs never appear.
	gpuless = "gpuless"
	// badSelector and badAffinity ask for what no node can have.
	badSelector, badAffinity = "bad-selector", "bad-affinity"
)

// troublemakers has the most fruitless launches that each may cause.
var troublemakers = map[string]int{crowded: mostFruitless, evicted: mostFruitless, gpuless: mostFruitless, badSelector: 0, badAffinity: 0}

func isTroublemaker(name string) bool {
	_, found := troublemakers[name]
	return found
}

// launch is a machine that came up for a troublemaker.
type launch struct {
	workload string
	// pod has run on the machine from the time since, or is empty if none runs there.
	pod   string
	since time.Time
	// served is set once a pod has stayed for servedAfter.
	served bool
}

// fewFruitless counts a launch as soon as its Node is Ready and has no running pod. A fourth machine that is about to
// serve the pod breaks the rule too, because it was bought after three that had not.
func (c *Checker) fewFruitless(s Snapshot) error {
	if c.launches == nil {
		c.launches = map[string]*launch{}
	}
	for _, m := range s.Machines {
		i := slices.IndexFunc(s.Nodes, func(n Node) bool { return strings.Contains(n.Name, "-"+m.Name+"-") && n.Ready })
		if workload := poolOf(m.Claim); i >= 0 && c.launches[m.Name] == nil && isTroublemaker(workload) {
			c.launches[m.Name] = &launch{workload: workload}
		}
	}
	fruitless := map[string][]string{}
	for _, machine := range slices.Sorted(maps.Keys(c.launches)) {
		l := c.launches[machine]
		i := slices.IndexFunc(s.Pods, func(p Pod) bool {
			return p.Workload == l.workload && p.Running && strings.Contains(p.Node, "-"+machine+"-")
		})
		switch {
		case i < 0:
			l.pod = ""
		case l.pod != s.Pods[i].Name:
			l.pod, l.since = s.Pods[i].Name, s.At
		default:
			l.served = l.served || s.At.Sub(l.since) >= servedAfter
		}
		if !l.served && l.pod == "" {
			fruitless[l.workload] = append(fruitless[l.workload], machine)
		}
	}
	var errs []error
	for _, workload := range slices.Sorted(maps.Keys(fruitless)) {
		most := troublemakers[workload]
		if most > 0 {
			most += c.retries
		}
		if machines := fruitless[workload]; len(machines) > most {
			errs = append(errs, broken(ErrFruitless, "%s came up for the pod of %s, and never ran it", strings.Join(machines, ", "), workload))
		}
	}
	return errors.Join(errs...)
}

// AllowRetry accepts one more fruitless launch for each pod that a node could satisfy, after a change that might have cured it.
func (c *Checker) AllowRetry() { c.retries++ }

// Launches returns how many machines have come up for a troublemaker.
func (c *Checker) Launches(workload string) (n int) {
	for _, l := range c.launches {
		if l.workload == workload {
			n++
		}
	}
	return n
}

// poolOf takes the NodePool's name from that of its claim, which may be gone.
func poolOf(claim string) string { return claim[:max(strings.LastIndex(claim, "-"), 0)] }
