package e2e

import (
	"context"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// BenchmarkEvictionToCreate measures from a spot eviction notice to the create call of the replacement.
func BenchmarkEvictionToCreate(b *testing.B) {
	c := cluster{h.Start(b, h.RealTimers(), h.ControllerArgs("--capacity-block=5s")), b}
	c.run(1, h.NodePool("spot", spot()), h.Deployment("train", 1, h.Tolerate(spotTaint), doNotDisrupt()))
	for b.Loop() {
		b.StopTimer()
		node, replaced, creates := c.Nodes()[0].Name, c.replaced(1), c.Calls().Creates
		b.StartTimer()
		c.Fault("evict", "node="+node, "notice=30s")
		c.soonAs(c.creates(creates + 1))
		b.StopTimer()
		c.Eventually("replaced", eventually, replaced)
		b.StartTimer()
	}
}

// BenchmarkSecondClaim measures from a pod's creation to its NodeClaim, while another machine takes a minute to boot.
func BenchmarkSecondClaim(b *testing.B) {
	c := cluster{h.Start(b, h.RealTimers(), h.BootDelay(time.Minute)), b}
	c.Create(h.NodeClass("default"), h.NodePool("general"), h.Pod("first", h.OwnNode()))
	c.Eventually("the first machine", soon, c.machines(1))
	for n := 2; b.Loop(); n++ {
		c.Create(h.Pod("pod-"+strconv.Itoa(n), h.OwnNode()))
		c.soonAs(func() error { return h.Expect(len(c.Claims()) == n, "no claim yet") })
	}
}

// soonAs waits for a check to pass. It polls more often than Eventually, so that a benchmark can time the wait.
func (c cluster) soonAs(check func() error) {
	c.t.Helper()
	if err := wait.PollUntilContextTimeout(c.t.Context(), 50*time.Millisecond, soon, true, func(context.Context) (bool, error) { return check() == nil, nil }); err != nil {
		c.t.Fatal(check())
	}
}
