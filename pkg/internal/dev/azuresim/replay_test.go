package azuresim_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

type exchange struct {
	Request struct {
		Method, URL string
		Body        *struct {
			Properties map[string]json.RawMessage `json:"properties"`
		}
	}
	Response struct {
		Status  int
		Headers map[string]string
		Body    json.RawMessage
	}
}

var (
	recordedCluster = regexp.MustCompile(`(?i)^.*/managedClusters/[^/]+`)
	// previewOnly fields appear in recordings made with a preview version, which are replayed as GA.
	previewOnly = []string{"enableCustomCATrust", "nodeInitializationTaints", "eTag"}
	// newer matches fields that the GA recording of 2026 has, and older recordings lack.
	newer = regexp.MustCompile(`\.(securityProfile|upgradeSettings\.|osSKU|scaleDownMode|kubeletDiskType|enableFIPS|enableAutoScaling|currentOrchestratorVersion)`)
	// cliDefaults are what the Azure CLI sent for pools that were made before a recording starts.
	cliDefaults = `"workloadRuntime":"OCIContainer","enableEncryptionAtHost":false,"enableUltraSSD":false,"networkProfile":{},"maxPods":110`
)

// TestReplay sends recorded requests, and wants the recorded status, headers, states and shape of body.
func TestReplay(t *testing.T) {
	for _, tc := range []struct {
		file string
		// existing pools are made first, and only the listed exchanges are replayed, if any are listed.
		existing []string
		only     []int
		exact    bool
		// preview keeps the recorded api-version.
		preview bool
	}{
		{file: "pool-lifecycle-ga.json", exact: true},
		{file: "pool-create-and-machines.json", existing: []string{"nodepool1"}, only: []int{0, 1, 2, 3, 4, 5, 6}},
		{file: "pool-create-gpu-mig.json"},
		{file: "pool-create-spot.json"},
		{file: "pool-update-taints.json", existing: []string{"nodepool1"}},
		{file: "pool-upgrade-profile.json", existing: []string{"c000003"}},
		{file: "pool-delete-overlapping.json", existing: []string{"c000003", "c000004", "c000005"}},
		{file: "machines-api-create.json", exact: true, preview: true},
		{file: "errors.json", only: []int{0, 1, 2, 3}},
	} {
		t.Run(tc.file, func(t *testing.T) {
			exchanges := decode[struct{ Exchanges []exchange }](must(os.ReadFile(recording(t, "exchanges/"+tc.file)))).Exchanges
			e := newEnvWith(t, azuresim.Config{Catalog: must(azuresim.LoadCatalog(recording(t, "vm-sizes-2026.csv"), ""))})
			for _, name := range tc.existing {
				e.apply(name, sized("Standard_DS2_v2", cliDefaults))
			}
			r := &replay{env: e, exact: tc.exact, preview: tc.preview, operations: map[string]string{}}
			for i, x := range exchanges {
				if tc.only == nil || slices.Contains(tc.only, i) {
					r.exchange(fmt.Sprintf("exchange %d", i), x)
				}
			}
		})
	}
}

type replay struct {
	*env
	exact, preview bool
	// operations maps recorded poll paths to the emulator's URLs.
	operations map[string]string
	nextLink   string
}

type outcome struct {
	Status, Code, Target, Subcode string
	Error                         struct{ Code string }
	Properties                    struct {
		ProvisioningState, ScaleSetPriority string
		NodeTaints                          []string
		NodeLabels                          map[string]string
	}
}

func outcomeOf(body []byte) (o outcome) {
	if len(body) > 0 {
		o = decode[outcome](body)
	}
	if o.Status != "Succeeded" {
		o.Status = "" // Progress is free text.
	}
	return o
}

func (r *replay) exchange(what string, x exchange) {
	want := outcomeOf(x.Response.Body)
	if want.Status == "Succeeded" {
		r.clock.Step(longEnough)
	}
	got := r.send(x.Request.Method, r.target(x, want), requestBody(x))
	if got.status != x.Response.Status {
		r.Fatalf("%s: status = %d, want %d: %s", what, got.status, x.Response.Status, got.body)
	}
	for name, value := range x.Response.Headers {
		switch ours := got.header.Get(name); {
		case ours == "", name == "content-type" && ours != value:
			r.Errorf("%s: header %s = %q, recorded as %q", what, name, ours, value)
		case name == "azure-asyncoperation":
			r.operations[path.Base(must(url.Parse(value)).Path)] = ours
		}
	}
	equal(r, what+": Retry-After", got.header.Get("Retry-After"), x.Response.Headers["retry-after"])
	equal(r, what, outcomeOf(got.body), want)
	if last := path.Base(must(url.Parse(x.Request.URL)).Path); last == "agentPools" || last == "machines" && r.preview {
		r.nextLink = decode[struct{ NextLink string }](got.body).NextLink
	}

	ours, theirs := shape(got.body), shape(x.Response.Body)
	for field := range theirs {
		if !ours[field] && (r.preview || !slices.ContainsFunc(previewOnly, func(f string) bool { return strings.Contains(field, "."+f+":") })) {
			r.Errorf("%s: the reply lacks %s", what, field)
		}
	}
	for field := range ours {
		if r.preview && strings.HasSuffix(field, ".resourceId:string") {
			continue // Azure added resourceId to machines after this was recorded.
		}
		// A list also has the emulator's system pool, with its zone and taint.
		listed := r.nextLink != "" && strings.HasPrefix(field, ".")
		if !theirs[field] && (r.exact || !newer.MatchString(field) && (!listed || !systemOnly.MatchString(field))) {
			r.Errorf("%s: the reply has %s, and the recording does not", what, field)
		}
	}
}

var systemOnly = regexp.MustCompile(`^\.(nextLink|value\[\]\.properties\.(availabilityZones|nodeTaints))`)

// target points a recorded URL at the emulator's cluster, under the GA version unless the preview is replayed.
func (r *replay) target(x exchange, want outcome) string {
	u := must(url.Parse(x.Request.URL))
	switch {
	case r.operations[path.Base(u.Path)] != "":
		return r.operations[path.Base(u.Path)]
	case u.Query().Has("$skipToken"):
		return r.nextLink
	case want.Error.Code == "ResourceNotFound":
		return azuresim.ClusterID + "-gone" + ga
	}
	query := u.Query()
	if !r.preview && strings.HasSuffix(query.Get("api-version"), "-preview") {
		query.Set("api-version", azuresim.APIVersion)
	}
	return recordedCluster.ReplaceAllLiteralString(u.Path, azuresim.ClusterID) + "?" + query.Encode()
}

func requestBody(x exchange) string {
	if x.Request.Body == nil {
		return ""
	}
	properties := x.Request.Body.Properties
	// The recorded refusal was for an initialization taint, which GA can send only as an ordinary one.
	if taints := properties["nodeInitializationTaints"]; len(taints) > len("[]") {
		properties["nodeTaints"] = taints
	}
	// The recorded Kubernetes versions are too old for the control plane, and the emulator does not pick a default size.
	delete(properties, "orchestratorVersion")
	if string(properties["vmSize"]) == `""` {
		properties["vmSize"] = json.RawMessage(`"Standard_D4ads_v5"`)
	}
	maps.DeleteFunc(properties, func(key string, _ json.RawMessage) bool { return slices.Contains(previewOnly, key) })
	return string(must(json.Marshal(x.Request.Body)))
}

// shape lists each path in a JSON document with the type of its value.
func shape(document []byte) map[string]bool {
	fields := map[string]bool{}
	var walk func(string, any)
	walk = func(at string, value any) {
		fields[fmt.Sprintf("%s:%T", at, value)] = true
		switch value := value.(type) {
		case map[string]any:
			for key, member := range value {
				walk(at+"."+key, member)
			}
		case []any:
			for _, element := range value {
				walk(at+"[]", element)
			}
		}
	}
	if len(document) == 0 {
		document = []byte("null")
	}
	walk("", decode[any](document))
	return fields
}

func TestRecordedShapes(t *testing.T) {
	recorded := func(name string) []byte { return must(os.ReadFile(recording(t, name))) }
	const compute = "/subscriptions/" + sub + "/providers/Microsoft.Compute"
	const skus, prices = "skus-southcentralus-2025-sample.json", "retail-prices-page-eastus-2026.json"
	e := newEnvWith(t, azuresim.Config{Catalog: must(azuresim.LoadCatalog(recording(t, skus), ""))})
	equal(t, "SKUs", decode[struct{ Value []any }](e.send("GET", compute+"/skus?api-version=2021-07-01", "").body),
		decode[struct{ Value []any }](recorded(skus)))
	equal(t, "usages", shape(e.send("GET", compute+"/locations/southcentralus/usages?api-version=2026-04-01", "").body),
		shape(recorded("usages-westus-2020.json")))
	e = newEnvWith(t, azuresim.Config{Catalog: must(azuresim.LoadCatalog("", recording(t, prices)))})
	equal(t, "prices", decode[any](e.send("GET", azuresim.PricesPath, "").body), decode[any](recorded(prices)))
}

func TestRecordedGPUs(t *testing.T) {
	sizes := must(azuresim.LoadCatalog(recording(t, "vm-sizes-2026.csv"), "")).Sizes()
	lines := strings.Split(strings.TrimSpace(string(must(os.ReadFile(recording(t, "gpu-sizes.csv"))))), "\n")
	for _, line := range lines[1:] {
		cells := strings.Split(line, ",")
		if size := sizes[strings.ToLower(cells[0])]; size != nil {
			want := catalog.GPUs{Vendor: strings.TrimPrefix(cells[1], "none"), Count: decode[int]([]byte(cells[3])), MIG: cells[6] == "yes"}
			want.Unsupported = cells[2] == "MI25"
			equal(t, size.Name, size.GPUs, want)
		}
	}
}
