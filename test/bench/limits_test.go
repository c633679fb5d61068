package bench

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// These describe the token bucket that AKS documents for all calls about machines.
const (
	bucketSize   = 60
	bucketRefill = time.Second
)

// underLimits follows 100 nodes through their whole life, under AKS's rate limits.
func underLimits(t *testing.T, r *report) {
	const (
		nodes = 100
		idle  = 2 * time.Minute
		// calm is the wait for the fast polls that follow a change to end, before the idle calls are counted.
		calm = 15 * time.Second
	)
	// Each create takes a token, so the last cannot be sent sooner than this. The bound allows nothing for batching or registration.
	allowed := (nodes - bucketSize) * bucketRefill

	tr := startJoiner(t)
	// The bound assumes a full bucket, so wait for the tokens of the calls so far to come back.
	time.Sleep(time.Duration(tr.Calls().Reads+tr.Calls().Writes) * bucketRefill)
	start := tr.Calls()
	up := tr.burst(nodes)
	launches := tr.launchTimes()
	check(t, h.Expect(len(launches) == nodes, "the log has %d launches", len(launches)))
	fmt.Printf("limits: %d pods run after %.1f s, with %s; the first machine was launched after %.1f s, and the last after %.1f s\n",
		nodes, up.seconds, since(start, tr.Calls()), launches[0].Sub(tr.began).Seconds(), launches[nodes-1].Sub(tr.began).Seconds())

	time.Sleep(calm)
	before := tr.Calls()
	time.Sleep(idle)
	after := tr.Calls()
	check(t, tr.Settled(nodes)())
	fmt.Printf("limits: idle for %s, with %s\n", idle, since(before, after))

	began := time.Now()
	tr.Delete(h.Deployment(workload, 0))
	tr.Eventually("all is gone", timeout, tr.Settled(0))
	end := tr.Calls()
	fmt.Printf("limits: all is gone after %.1f s, with %s\n", time.Since(began).Seconds(), since(after, end))
	check(t, h.Expect(end.Creates-start.Creates == nodes, "%d machines were made for %d pods", end.Creates-start.Creates, nodes))

	r.atMost("100 nodes under rate limits: answers of 429", float64(end.Throttled), 0)
	r.atMost(fmt.Sprintf("100 nodes under rate limits: all pods running, %.1f s, times the bucket's %s", up.seconds, allowed), up.seconds/allowed.Seconds(), 1.2)
	r.atMost("platform calls for one node's whole life", float64(end.Reads+end.Writes-start.Reads-start.Writes)/nodes, 4)
	r.atMost("platform reads a minute of an idle fleet, further pages aside", float64(after.Reads-after.FurtherPages-before.Reads+before.FurtherPages)/idle.Minutes(), 6)
}

// launchTimes reads from the controller's log when AKS accepted each machine.
func (tr *track) launchTimes() (times []time.Time) {
	for line := range strings.Lines(tr.ControllerLog()) {
		var entry struct {
			Time    time.Time
			Message string
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Message == "launched machine" {
			times = append(times, entry.Time)
		}
	}
	return times
}

func since(before, after h.Calls) string {
	return fmt.Sprintf("%d reads and %d writes", after.Reads-before.Reads, after.Writes-before.Writes)
}
