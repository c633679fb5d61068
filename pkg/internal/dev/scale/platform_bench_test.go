package scale

import (
	"fmt"
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

var clusterSizes = []int{500, 5000}

// BenchmarkScaleAKS has one cluster serve all cases, since filling it takes longer than they do.
func BenchmarkScaleAKS(b *testing.B) {
	c := newCluster(b)
	for _, nodes := range clusterSizes {
		c.grow(b, nodes)
		// The latest image is read once a list shows a running machine.
		c.await(b, func() bool {
			c.poll(b)
			_, err := c.Drift(b.Context(), classCache{class: c.class}, c.claims[0])
			return err == nil
		})
		b.Run(fmt.Sprint("inventory poll/", nodes), c.benchPoll)
		b.Run(fmt.Sprint("drift check of all/", nodes), c.benchDrift)
		b.Run(fmt.Sprint("GetInstanceTypes/", nodes), c.benchCached)
	}
}

func (c *cluster) benchPoll(b *testing.B) {
	defer c.replay.on()()
	c.poll(b)
	for b.Loop() {
		c.poll(b)
	}
	if machines, _ := c.Inventory.Machines(); len(machines) != len(c.claims) {
		b.Fatalf("%d machines are listed, want %d", len(machines), len(c.claims))
	}
}

func (c *cluster) benchDrift(b *testing.B) {
	for b.Loop() {
		for _, claim := range c.claims {
			// Call Drift rather than IsDrifted, which would hide an error.
			if found, err := c.Drift(b.Context(), classCache{class: c.class}, claim); err != nil || found != (backend.Drift{}) {
				b.Fatalf("claim %s has the drift %v and the error %v", claim.Name, found, err)
			}
		}
	}
}

// BenchmarkGetInstanceTypes is also run by "make bench".
func BenchmarkGetInstanceTypes(b *testing.B) {
	c := newCluster(b)
	b.Run("cached", c.benchCached)
	b.Run("rebuilt", func(b *testing.B) {
		for b.Loop() {
			c.class.Generation++
			c.class.Spec.Tags = map[string]v1alpha1.TagValue{"edit": v1alpha1.TagValue(fmt.Sprint(c.class.Generation))}
			c.instanceTypes(b)
		}
	})
}

// BenchmarkScaleLaunch measures the launch of one claim, including the emulator's work for it.
func BenchmarkScaleLaunch(b *testing.B) {
	c := newCluster(b)
	for b.Loop() {
		claim := backendfake.ClaimOf(c.pool, fmt.Sprint("claim-", len(c.claims)))
		_, err := c.Launcher.Launch(b.Context(), c.class, claim)
		check(b, err)
		c.claims = append(c.claims, claim)
		c.instanceTypes(b)
	}
}

// BenchmarkScaleChoose is the search for the cheapest offering.
func BenchmarkScaleChoose(b *testing.B) {
	c := newCluster(b)
	for b.Loop() {
		_, err := c.Types.Choose(c.class, offerings.ForNodePool(c.pool))
		check(b, err)
	}
}

func (c *cluster) benchCached(b *testing.B) {
	c.instanceTypes(b)
	for b.Loop() {
		c.instanceTypes(b)
	}
}

func (c *cluster) instanceTypes(b *testing.B) {
	if types, err := c.provider.GetInstanceTypes(b.Context(), c.pool); len(types) != regionSizes {
		b.Fatalf("there are %d instance types, and the error %v", len(types), err)
	}
}
