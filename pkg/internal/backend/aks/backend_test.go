package aks

import (
	"net/http"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/backend/backendtest"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func TestContract(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		// Run the suite twice, to cover both kinds of shortage (sold out and quota) and two kinds of failed read.
		t.Run("sold out, last page lost", func(t *testing.T) {
			backendtest.Run(t, func(t *testing.T) backendtest.Fixture {
				r, f := fixture(t, mode)
				f.Exhaust = func(size string) { r.fault("sold-out", "size="+size) }
				f.BreakReads = func() func() {
					r.route(lo.Ternary(mode == catalog.ModeMachines, listVMs, listPools), func(w http.ResponseWriter, req *http.Request) {
						if req.URL.Query().Has("$skipToken") {
							reply(http.StatusNotFound, `{"code": "NotFound"}`)(w, req)
							return
						}
						r.edited(w, req, func(page object) {
							page["nextLink"] = r.url + req.URL.RequestURI() + "&$skipToken=1"
						})
					})
					return r.unroute
				}
				return f
			})
		})
		t.Run("no quota, outage", func(t *testing.T) {
			backendtest.Run(t, func(t *testing.T) backendtest.Fixture {
				r, f := fixture(t, mode)
				f.Exhaust = func(size string) { r.fault("quota", "size="+size, "limit=0") }
				f.BreakReads = func() func() {
					r.fault("outage")
					return r.sim.Clear
				}
				return f
			})
		})
	})
}

// Every restart in this run of the suite also switches between pools mode and machines mode.
func TestContractAcrossSwitches(t *testing.T) {
	inBothModes(t, func(t *testing.T, first catalog.Mode) {
		backendtest.Run(t, func(t *testing.T) backendtest.Fixture {
			r, f := fixture(t, catalog.ModeMachines)
			r.config.Mode = first
			f.New = func() backend.Backend {
				r.restart()
				r.config.Mode = otherMode(r.config.Mode)
				return r.Backend
			}
			f.Exhaust = func(size string) { r.fault("quota", "size="+size, "limit=0") }
			f.BreakReads = func() func() {
				r.fault("outage")
				return r.sim.Clear
			}
			return f
		})
	})
}

func fixture(t *testing.T, mode catalog.Mode) (*rig, backendtest.Fixture) {
	r := newRigIn(t, mode)
	return r, backendtest.Fixture{
		New:    func() backend.Backend { r.restart(); return r.Backend },
		Class:  r.class,
		Finish: r.finish,
		Names: func() []string {
			return lo.Map(r.sim.Machines(), func(m azuresim.Machine, _ int) string { return m.Name })
		},
		AddForeign: func(name string) {
			if mode == catalog.ModeMachines {
				r.fault("foreign", "name="+name, "pool=joiner0")
			} else {
				r.fault("foreign", "name="+name)
			}
		},
	}
}
