package chaos

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// mostFruitless is how many machines may become Ready for one pod without ever serving it.
const mostFruitless = 3

// servedAfter is how long a pod must run on a node to count as served. A pod that gets displaced runs for only a second or two.
const servedAfter = 10 * time.Second

// The troublemakers are Deployments of one pod that new nodes fail to serve. Each has its own NodePool and NodeClass, which no
// move targets. So every machine in such a pool was bought for that pod, and the test can count them without Joiner's records.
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

// troublemakers maps each troublemaker to the most fruitless launches that it may cause.
var troublemakers = map[string]int{crowded: mostFruitless, evicted: mostFruitless, gpuless: mostFruitless, badSelector: 0, badAffinity: 0}

func isTroublemaker(name string) bool {
	_, found := troublemakers[name]
	return found
}

// launch is a machine that came up for a troublemaker.
type launch struct {
	workload string
	// pod is the pod that has been running on the machine from the time since. It is empty while none runs there.
	pod   string
	since time.Time
	// served is set once a pod has stayed for servedAfter.
	served bool
}

// fewFruitless checks that no troublemaker causes too many fruitless launches. A launch counts while its Node has been Ready and
// runs no pod, so a fourth machine breaks the rule even if it is about to serve the pod: it was bought after three that did not.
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

// AllowRetry allows one more fruitless launch for each satisfiable troublemaker, after a change that makes Joiner try again.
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

// poolOf derives a NodePool's name from a claim's name, so it works even if the claim is gone.
func poolOf(claim string) string { return claim[:max(strings.LastIndex(claim, "-"), 0)] }
