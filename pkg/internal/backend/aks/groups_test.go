package aks

import (
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

func TestADeleteLeavesTheRestOfTheGroup(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		a, b := r.run(r.plain("a")), r.run(r.plain("b"))
		for _, m := range r.list().Machines {
			equal(t, "group", m.Group, lo.Ternary(mode == catalog.ModePools, backend.Group(m.ID), "joiner0"))
		}

		member := a
		member.Group = b.Group + "x"
		r.wantError("Delete in an unknown group", r.Delete(t.Context(), member), "passing")
		equal(t, "deletes", r.sim.Calls().Deletes, 0)

		r.must(r.Delete(t.Context(), a))
		r.finish()
		equal(t, "machines", idsOf(r.list().Machines), []backend.MachineID{b.ID})
	})
}
