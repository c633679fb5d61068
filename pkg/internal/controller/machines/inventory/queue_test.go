package inventory

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/utils/clock"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestOnlyAClaimThatNobodyLaunchedGoesWithoutARead(t *testing.T) {
	for name, tc := range map[string]struct {
		age   time.Duration
		after func(*rig)
		want  error
		reads int
	}{
		"it only waited":              {0, func(*rig) {}, backend.ErrNotFound, 0},
		"it is older than the leader": {time.Hour, func(*rig) {}, backend.ErrNotFound, 1},
		"a list shows its machine":    {0, (*rig).running, nil, 0},
		"its launch got no answer": {0, func(r *rig) {
			r.loseLaunches(time.Hour)
			r.want(r.launch("a"), backendfake.ErrOutage)
		}, nil, 1},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				r.Queue(backendfake.Running("a").Owner, time.Now().Add(-tc.age))
				tc.after(r)
				r.want(r.delete(), tc.want)
				r.wantCalls(backendfake.Get, tc.reads)
			})
		})
	}
}

func TestDeletesTakeTurnsToReadUnderARateLimit(t *testing.T) {
	run(t, func(r *rig) {
		r.Inventory = New(paced{Machines: r.fake}, clock.RealClock{}, r.opts)
		r.list()
		r.pass(2 * maxLag)
		release := r.fake.Hang(backendfake.Get)
		for i := range maxReads {
			r.begin(func() { _ = r.Delete(r.t.Context(), backendfake.Running(fmt.Sprint(i))) })
		}
		r.want(r.delete(), nil)
		release()
		r.pass(time.Second)
		r.wantCalls(backendfake.Get, maxReads)
		r.want(r.delete(), backend.ErrNotFound)
	})
}
