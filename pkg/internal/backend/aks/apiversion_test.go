package aks

import (
	"net/http"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func TestMachinesOutliveARetiredAPIVersion(t *testing.T) {
	t.Parallel()
	for _, version := range []string{azuresim.PreviewAPIVersion, azuresim.APIVersion} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r := newRigIn(t, catalog.ModeMachines)
			old := r.run(r.plain("a"))
			r.fault("retire-api", "version="+version)
			r.run(r.plain("b"))
			equal(t, "machines", len(r.list().Machines), 2)
			r.refresh()

			r.switchTo(catalog.ModePools)
			equal(t, "machines after a restart in pools mode", len(r.list().Machines), 2)
			r.must(r.Delete(t.Context(), old))
			r.finish()
			equal(t, "machines after a delete", len(r.list().Machines), 1)
		})
	}
}

func TestTheVersionComesFromAzuresRefusal(t *testing.T) {
	t.Parallel()
	const next = "2027-03-02-preview"
	r := newRigIn(t, catalog.ModeMachines)
	m := r.run(r.plain("a"))
	asked := make(chan string, 2*maxVersionTries)
	r.route(getMachine, func(w http.ResponseWriter, req *http.Request) {
		version := req.URL.Query().Get("api-version")
		if asked <- version; version != next {
			reply(http.StatusBadRequest, armError("NoRegisteredProviderFound", "No registered resource provider found for location 'eastus' and API version '"+
				version+"' for type 'managedClusters'. The supported api-versions are '2019-02-01, 2026-09-01, 2027-03-01, "+next+", 2027-04-02-preview'."))(w, req)
			return
		}
		req.URL.RawQuery = "api-version=" + azuresim.PreviewAPIVersion
		r.sim.ServeHTTP(w, req)
	})
	equal(t, "machines", []backend.Machine{r.get(m.ID), r.get(m.ID)}, []backend.Machine{m, m})
	equal(t, "versions", []string{<-asked, <-asked, <-asked}, []string{previewVersion, next, next})
}

func TestSubstitutesAreNeverOfAnotherKindOrTooOld(t *testing.T) {
	named := []string{"2014-04-01-preview", "2026-01-02-preview", "2026-03-02-preview", "2027-05-01", "2027-06-02-preview", "2027-01-02-preview", "2027-01-01-beta"}
	equal(t, "substitutes", substitutes("2026-08-02-preview", named), []string{
		"2027-01-02-preview", "2027-06-02-preview", "2026-03-02-preview", "2026-01-02-preview", "2026-09-02-preview", "2026-07-02-preview",
	})
}
