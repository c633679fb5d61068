package aks

import (
	"net/http"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/azuresim"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/backendtest"
)

func TestContract(t *testing.T) {
	// Azure has two ways to run out and many to fail a read, so the suite runs twice.
	t.Run("sold out, last page lost", func(t *testing.T) {
		backendtest.Run(t, func(t *testing.T) backendtest.Fixture {
			r, f := fixture(t)
			f.Exhaust = func(size string) { r.fault("sold-out", "size="+size) }
			f.BreakReads = func() func() {
				r.route(listPools, func(w http.ResponseWriter, req *http.Request) {
					if req.URL.Query().Has("$skipToken") {
						reply(http.StatusNotFound, `{"code": "NotFound"}`)(w, req)
						return
					}
					r.sim.ServeHTTP(w, req)
				})
				return r.unroute
			}
			return f
		})
	})
	t.Run("no quota, outage", func(t *testing.T) {
		backendtest.Run(t, func(t *testing.T) backendtest.Fixture {
			r, f := fixture(t)
			f.Exhaust = func(size string) { r.fault("quota", "size="+size, "limit=0") }
			f.BreakReads = func() func() {
				r.fault("outage")
				return r.sim.Clear
			}
			return f
		})
	})
}

func fixture(t *testing.T) (*rig, backendtest.Fixture) {
	r := newColdRig(t, azuresim.Catalog{})
	return r, backendtest.Fixture{
		New:    func() backend.Backend { r.restart(); return r.Backend },
		Class:  r.class,
		Finish: r.finish,
		Names: func() []string {
			return lo.Map(r.sim.Machines(), func(m azuresim.Machine, _ int) string { return m.Name })
		},
		AddForeign: func(name string) { r.fault("foreign", "name="+name) },
	}
}
