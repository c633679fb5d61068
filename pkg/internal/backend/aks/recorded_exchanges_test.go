package aks

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

type response struct {
	Status  int
	Headers map[string]string
	Body    object
}

// responses loads a recording, and points its links at the rig. It gives each pool and machine Joiner's ownership
// tags, with the recorded name as the NodeClaim's UID.
func (r *rig) responses(file string) []response {
	r.Helper()
	var recorded struct{ Exchanges []struct{ Response response } }
	text := strings.ReplaceAll(recording(r.T, path.Join("exchanges", file+".json")), "https://management.azure.com", r.url)
	r.must(json.Unmarshal([]byte(text), &recorded))
	mark := func(resource any) {
		pool := resource.(object)
		if id, _ := pool["id"].(string); strings.EqualFold(path.Base(path.Dir(id)), "agentPools") || path.Base(id) == "machinetest" {
			claim := pool["name"].(string)
			pool["name"] = r.LaunchID(backend.Owner{UID: types.UID(claim)})
			properties(pool)["tags"] = object{tagCluster: r.clusterTagValue(), tagClaimUID: claim}
		}
	}
	var all []response
	for _, exchange := range recorded.Exchanges {
		mark(exchange.Response.Body)
		items, _ := exchange.Response.Body["value"].([]any)
		for _, item := range items {
			mark(item)
		}
		all = append(all, exchange.Response)
	}
	return all
}

// play gives the responses in order, and then repeats the last.
func play(responses ...response) http.HandlerFunc {
	var played atomic.Int64
	return func(w http.ResponseWriter, req *http.Request) {
		next := responses[min(int(played.Add(1)), len(responses))-1]
		for key, value := range next.Headers {
			w.Header().Set(key, value)
		}
		reply(next.Status, lo.Ternary(next.Body == nil, "", encode(next.Body)))(w, req)
	}
}

func summary(m backend.Machine) string {
	return strings.Join(strings.Fields(fmt.Sprintln(m.Owner.UID, m.State, m.Size, m.Zone, m.CapacityType, m.Build.KubernetesVersion, m.Build.Image)), " ")
}

func TestRecordedPools(t *testing.T) {
	t.Parallel()
	const ubuntu = " AKSUbuntu-2204gen2containerd-"
	for _, tc := range []struct {
		file  string
		index int
		// want is the machine's summary. An answer to a create, with status 201, goes through Launch.
		want string
	}{
		{"pool-lifecycle-ga", 1, "ap2 Creating Standard_DS2_v2 0 on-demand 1.33.5" + ubuntu + "202601.07.0"},
		{"pool-lifecycle-ga", 4, "ap2 Running Standard_DS2_v2 0 on-demand 1.33.5" + ubuntu + "202601.07.0"},
		{"pool-lifecycle-ga", 5, "ap2 Updating Standard_DS2_v2 0 on-demand 1.33.5" + ubuntu + "202601.07.0"},
		{"pool-create-and-machines", 2, "c000003 Creating Standard_D4ads_v5 0 on-demand 1.32.6" + ubuntu + "202507.21.0"},
		{"pool-create-spot", 0, "s000002 Creating Standard_DS2_v2 0 spot 1.17.13 AKSUbuntu-1604-2020.10.28"},
		{"pool-create-spot", 3, "s000002 Running Standard_DS2_v2 0 spot 1.17.13 AKSUbuntu-1604-2020.10.28"},
		// The reply spells the size in lower case.
		{"pool-create-gpu-mig", 3, "c000004 Running Standard_ND96asr_v4 0 on-demand 1.23.12 AKSUbuntu-1804gen2gpucontainerd-2022.11.02"},
		{"pool-update-taints", 1, "nodepool1 Updating Standard_DS2_v2 0 on-demand 1.25.6" + ubuntu + "202306.01.0"},
		{"pool-abort", 0, "c000003 Updating Standard_DS2_v2 0 on-demand 1.25.6" + ubuntu + "202306.01.0"},
		{"pool-abort", 5, "c000003 Failed Standard_DS2_v2 0 on-demand 1.25.6" + ubuntu + "202306.01.0"},
		{"machines-api-create", 0, "c000003 Creating 0 on-demand"},
	} {
		t.Run(fmt.Sprint(tc.file, tc.index), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			answer := r.responses(tc.file)[tc.index]
			claim, _, _ := strings.Cut(tc.want, " ")
			if answer.Status == http.StatusCreated {
				r.route(putPool, play(answer))
				equal(t, "machine", summary(r.launch(r.plain(claim))), tc.want)
				return
			}
			r.route(getPool, play(answer))
			r.route(listVMs, play(r.responses("pool-delete-machines")[5]))
			equal(t, "machine", summary(r.get(r.LaunchID(backend.Owner{UID: types.UID(claim)}))), tc.want)
		})
	}
}

func TestRecordedMachine(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.switchTo(catalog.ModeMachines)
	recorded := r.responses("machines-api-create")
	name := r.LaunchID(backend.Owner{UID: "machinetest"})
	r.route(listPools+"/joiner0", play(r.responses("errors")[2], recorded[2]))
	r.route(putPool, play(recorded[0]))
	r.route(putMachine, play(recorded[4]))
	r.route(getMachine, play(recorded[7], recorded[3]))
	r.route(listVMs, play(recorded[8]))
	link, _, _ := strings.Cut(strings.TrimPrefix(recorded[8].Body["nextLink"].(string), r.url), "?")
	r.route("GET "+link, play(recorded[9]))

	const rest = " Standard_D4s_v4 0 on-demand 1.32.6 AKSUbuntu-2204gen2containerd-202508.20.0"
	equal(t, "launched", summary(r.launch(r.plain("machinetest"))), "machinetest Creating"+rest)
	equal(t, "listed", lo.Map(r.list().Machines, func(m backend.Machine, _ int) string { return summary(m) }), []string{"machinetest Running" + rest})
	equal(t, "read", summary(r.get(name)), "machinetest Running"+rest)
	r.wantError("Get", errOf(r.Get(t.Context(), name)), "not found")
}

func TestRecordedLists(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	states := func() []string {
		return lo.Map(r.list().Machines, func(m backend.Machine, _ int) string { return fmt.Sprint(m.Owner.UID, " ", m.State) })
	}
	recorded := r.responses("pool-create-and-machines")
	var lastPages atomic.Int64
	r.route(listPools, play(recorded[0]))
	link, _, _ := strings.Cut(strings.TrimPrefix(recorded[0].Body["nextLink"].(string), r.url), "?")
	r.route(link, func(w http.ResponseWriter, req *http.Request) { lastPages.Add(1); play(recorded[1])(w, req) })
	equal(t, "pools", states(), []string{"nodepool1 Running"})
	equal(t, "reads of the empty last page", lastPages.Load(), 1)

	r.unroute()
	r.route(listPools, play(r.responses("pool-delete-overlapping")[1]))
	r.route(getProfile, play(r.responses("pool-upgrade-profile")[0]))
	equal(t, "pools", states(), []string{"c000003 Running", "c000004 Running", "c000005 Deleting"})
	r.refresh()
	equal(t, "images", r.images.get().value, map[string]string{"AKSUbuntu-2204gen2containerd-": "AKSUbuntu-2204gen2containerd-202306.01.0"})

	for _, vm := range recorded[6].Body["value"].([]any) {
		pool, _ := r.MachineOf("azure://" + properties(vm)["resourceId"].(string))
		equal(t, "pool of a VM", pool, "c000003")
	}
}

func TestRecordedUpdateAndDelete(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	recorded := r.responses("pool-lifecycle-ga")
	m := backend.Machine{ID: r.LaunchID(backend.Owner{UID: "ap2"})}
	r.list()
	r.route(getPool, play(recorded[4], recorded[8], recorded[0]))
	r.route(listVMs, play(r.responses("pool-create-and-machines")[6]))
	r.route(putPool, play(recorded[5]))
	r.route(deletePool, play(recorded[9]))
	r.wantError("Retag", r.Retag(t.Context(), m, map[string]string{"team": "ml"}, nil), "none")
	r.wantError("Delete", r.Delete(t.Context(), m), "none")
	r.wantError("Get", errOf(r.Get(t.Context(), m.ID)), "not found")
}

func TestRecordedPolls(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	created, failures := r.responses("pool-lifecycle-ga")[1], r.responses("errors")
	r.route(putPool, play(created))
	name := r.launch(r.plain("ap2")).ID

	canceled := r.responses("pool-lifecycle-ga")[4]
	properties(canceled.Body)["provisioningState"] = "Canceled"
	r.route(getPool, play(canceled))
	polls := play(r.responses("pool-poll-progress")[1], failures[5], failures[6])
	r.route(getOperation, func(w http.ResponseWriter, req *http.Request) {
		equal(t, "poll URL", r.url+req.URL.RequestURI(), created.Headers["azure-asyncoperation"])
		polls(w, req)
	})
	equal(t, "state at a progress text", r.get(name).State, backend.Updating)
	equal(t, "state at a 502", r.get(name).State, backend.Updating)
	equal(t, "failure", backend.MachineID(fmt.Sprint(r.get(name).Failure)), "machine "+name+" failed, Canceled: Operation is being canceled by user")
}

func TestRecordedErrors(t *testing.T) {
	t.Parallel()
	for i, want := range []struct{ launch, get string }{
		{"config InvalidRequest", "passing"},
		{"config InvalidRequest", "passing"},
		{"passing", "not found"},
		{"passing", "passing"}, // The cluster is missing.
		{"config AccessDenied", "passing"},
		{"passing", "passing"},
	} {
		r := newRig(t)
		answer := r.responses("errors")[i]
		r.route(putPool, play(answer))
		r.wantError(fmt.Sprint("Launch ", i), errOf(r.Launch(t.Context(), r.plain("a"))), want.launch)
		r.route(getPool, play(answer))
		r.wantError(fmt.Sprint("Get ", i), errOf(r.Get(t.Context(), "a")), want.get)
	}
}
