package inventory

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

// TestEveryMachineHasOneOwner runs random launches, deletes, lags, errors and restarts. The name of a
// machine follows from its claim, so a second machine would be one that exists after the first has gone.
func TestEveryMachineHasOneOwner(t *testing.T) {
	claims := []string{"a", "b", "c"}
	for seed := range uint64(500) {
		run(t, func(r *rig) {
			rng, ctx := rand.New(rand.NewPCG(seed, 0)), r.t.Context()
			someLag := func() time.Duration { return time.Duration(rng.Int64N(int64(maxLag))) }
			// deleted is the claim's deletion timestamp, released the removal of its finalizer.
			deleted, released := map[string]bool{}, map[string]bool{}
			remove := func(claim string) {
				deleted[claim] = true
				if errors.Is(r.Delete(ctx, backendfake.Running(claim)), backend.ErrNotFound) {
					released[claim] = true
				}
			}
			// A restart forgets deletes. It is the claim's deletion timestamp that stops a launch then.
			sinceStart := map[string]bool{}
			var steps []string
			for range 80 {
				claim, action := claims[rng.IntN(len(claims))], rng.IntN(12)
				m, exists := r.fake.Machine(backend.MachineID("m-" + claim))
				steps = append(steps, fmt.Sprint(claim, action))
				switch action {
				case 0, 1:
					if deleted[claim] && !sinceStart[claim] {
						break
					}
					if err := r.launch(claim); deleted[claim] && !errors.Is(err, ErrDeleted) {
						r.t.Fatalf("seed %d: a launch after a delete answered %v; steps %v", seed, err, steps)
					}
				case 2:
					if deleted[claim] || rng.IntN(2) == 0 {
						remove(claim)
						sinceStart[claim] = true
					}
				case 3, 4:
					r.list()
				case 5:
					_, _ = r.Check(ctx, backend.MachineID("m-"+claim))
				case 6:
					switch {
					case !exists || !m.State.Changing():
					case rng.IntN(3) == 0:
						r.fake.SetState(m.ID, backend.Failed)
					case m.State == backend.Deleting:
						r.fake.Remove(m.ID)
					default:
						r.fake.SetState(m.ID, backend.Running)
					}
				case 7:
					r.fake.Turn(func(k *backendfake.Knobs) {
						k.ListLag, k.LoseLaunches, k.LaunchDelay = someLag(), rng.IntN(2) == 0, someLag()
					})
				case 8:
					op := []backendfake.Op{backendfake.Launch, backendfake.Get, backendfake.List, backendfake.Delete}[rng.IntN(4)]
					r.fake.Fail([]error{backendfake.ErrOutage, nil, nil}[rng.IntN(3)], op)
				case 9:
					if rng.IntN(3) == 0 {
						r.restart()
						clear(sinceStart)
					}
				default:
					r.pass(someLag() / 4)
				}
				for claim := range released {
					if _, exists := r.fake.Machine(backend.MachineID("m-" + claim)); exists || r.fake.Coming(backend.MachineID("m-"+claim)) {
						r.t.Fatalf("seed %d: claim %s was released, and has a machine; steps %v", seed, claim, steps)
					}
				}
			}

			// Once the platform is well, every delete ends.
			r.fake.Turn(func(k *backendfake.Knobs) { *k = backendfake.Knobs{} })
			r.fake.Fail(nil, backendfake.Get, backendfake.List, backendfake.Delete)
			for range 3 * maxLag / quick {
				r.pass(quick)
				r.list()
				for _, claim := range claims {
					remove(claim)
					if m, _ := r.fake.Machine(backend.MachineID("m-" + claim)); m.State == backend.Deleting {
						r.fake.Remove(m.ID)
					}
				}
			}
			if left, _ := r.Offerings(); len(left) > 0 {
				r.t.Fatalf("seed %d: the offerings %v are left; steps %v", seed, left, steps)
			}
			if machines, _ := r.Machines(); len(released) != len(claims) || len(machines) > 0 {
				r.t.Fatalf("seed %d: released %v, left %v; steps %v", seed, released, machines, steps)
			}
		})
	}
}
