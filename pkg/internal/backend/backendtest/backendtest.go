// Package backendtest is the suite that every back end must pass. Of Joiner it may import only backend.
package backendtest

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Fixture is one platform with none of Joiner's machines, and the ways in which the suite acts on it.
type Fixture struct {
	// New returns a back end that knows nothing of earlier ones, as after a restart. The suite starts it.
	New func() backend.Backend
	// Class is a usable NodeClass with at least two usable sizes, and room for a few machines.
	Class backend.NodeClass
	// Finish lets the platform complete the work that it has accepted.
	Finish func()
	// Names lists the machines that exist, foreign ones included, without asking a back end.
	Names func() []string
	// AddForeign makes a running machine of that name without Joiner's ownership tags or metadata.
	AddForeign func(name string)
	// BreakReads makes the platform's machines unreadable, wholly or in part, until mend is called.
	BreakReads func() (mend func())
	// Exhaust leaves the platform without room for the size. Launches may fail at once or later.
	Exhaust func(size string)
}

// Run checks the contract of backend.Backend. It calls setUp for each case, and runs them in parallel.
func Run(t *testing.T, setUp func(*testing.T) Fixture) {
	for name, run := range map[string]func(*suite){
		"catalogue":                           catalogue,
		"life of a machine":                   lifeOfAMachine,
		"repeated launch":                     repeatedLaunch,
		"concurrent launches of one claim":    concurrentLaunches,
		"launch after a restart":              launchAfterRestart,
		"claims of one name":                  claimsOfOneName,
		"delete during a launch":              deleteDuringLaunch,
		"absent machine":                      absentMachine,
		"no capacity":                         noCapacity,
		"existing machine without capacity":   existingMachineWithoutCapacity,
		"broken reads":                        brokenReads,
		"foreign machine with a claim's name": foreignMachine,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &suite{T: t, Fixture: setUp(t)}
			s.restart()
			run(s)
		})
	}
}

const (
	claimA types.UID = "0a0a0a0a-0000-4000-8000-00000000000a"
	claimB types.UID = "0b0b0b0b-0000-4000-8000-00000000000b"
)
