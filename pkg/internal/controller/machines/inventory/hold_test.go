package inventory

import (
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func holdByUser(r *rig, why string) { r.userHold = why }
func holdByPlatform(r *rig, why string) {
	r.fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = why })
}

func TestAHoldStopsDeletesAndReboots(t *testing.T) {
	for who, hold := range map[string]func(*rig, string){"user": holdByUser, "platform": holdByPlatform} {
		t.Run(who, func(t *testing.T) {
			run(t, func(r *rig) {
				ctx := r.t.Context()
				r.running()
				hold(r, "of an incident")
				r.wantHeld(r.SafeToActNow(ctx))
				r.wantHeld(r.Reboot(ctx, name, ""))
				r.wantHeld(r.delete())
				r.wantCalls(backendfake.Reboot, 0)
				r.wantCalls(backendfake.Delete, 0)
				if err := r.launch("b"); who == "user" {
					r.want(err, nil)
				} else {
					r.wantHeld(err)
				}

				hold(r, "")
				r.list()
				r.want(r.Reboot(ctx, name, ""), nil)
				r.want(r.delete(), nil)
				r.wantCalls(backendfake.Delete, 1)
			})
		})
	}
}

func TestSettledForStartsAnewAfterABreak(t *testing.T) {
	for what, set := range map[string]func(*rig, string){
		"user": holdByUser, "platform": holdByPlatform,
		"outage": func(r *rig, why string) {
			r.fake.Fail(map[string]error{"on": backendfake.ErrOutage}[why], backendfake.List)
		},
	} {
		t.Run(what, func(t *testing.T) {
			run(t, func(r *rig) {
				for _, why := range []string{"", "on", ""} {
					set(r, why)
					r.list()
					before := r.SafeToActFor(r.t.Context())
					r.pass(time.Hour)
					if after := r.SafeToActFor(r.t.Context()); before != 0 || (after == time.Hour) != (why == "") {
						r.t.Fatalf("with the break %q: settled for %s, and an hour later for %s", why, before, after)
					}
				}
			})
		})
	}
}
