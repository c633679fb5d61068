package inventory

import (
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func freezeByUser(r *rig, why string) { r.userFreeze = why }
func freezeByPlatform(r *rig, why string) {
	r.fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = why })
}

func TestAFreezeStopsDeletesAndReboots(t *testing.T) {
	for who, freeze := range map[string]func(*rig, string){"user": freezeByUser, "platform": freezeByPlatform} {
		t.Run(who, func(t *testing.T) {
			run(t, func(r *rig) {
				ctx := r.t.Context()
				r.running()
				freeze(r, "of an incident")
				r.wantFrozen(r.SafeToActNow(ctx))
				r.wantFrozen(r.Reboot(ctx, name, ""))
				r.wantFrozen(r.delete())
				r.wantCalls(backendfake.Reboot, 0)
				r.wantCalls(backendfake.Delete, 0)
				if err := r.launch("b"); who == "user" {
					r.want(err, nil)
				} else {
					r.wantFrozen(err)
				}

				freeze(r, "")
				r.list()
				r.want(r.Reboot(ctx, name, ""), nil)
				r.want(r.delete(), nil)
				r.wantCalls(backendfake.Delete, 1)
			})
		})
	}
}

func TestSafeToActForStartsAnewAfterABreak(t *testing.T) {
	for what, set := range map[string]func(*rig, string){
		"user": freezeByUser, "platform": freezeByPlatform,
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
						r.t.Fatalf("with the break %q: safe for %s, and an hour later for %s", why, before, after)
					}
				}
			})
		})
	}
}
