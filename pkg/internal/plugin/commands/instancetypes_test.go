package commands_test

import (
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	bf "github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/commands/instancetypes"
)

func TestInstanceTypesOutput(t *testing.T) {
	w := busyWorld(t)
	w.Fake.SetQuota("D", 4, 20)
	w.Fake.EditCatalog(func(in *backend.Inspection) {
		gpu := &in.Sizes[2]
		gpu.Offerings = append(gpu.Offerings, backend.Offering{Zone: "0", Anywhere: true, CapacityType: "on-demand", Price: 3})
	})
	wantText(t, w.run("instance-types").stdout, `
NODEPOOL   SIZE    CPUS   MEMORY   GPUS   CAPACITY    PRICE/H   ZONES           STATE           ROOM   QUOTA
general    small   2      8Gi      -      on-demand   $0.100    west-1,west-2   Available       8      4/20 D vCPUs
general    large   8      32Gi     -      on-demand   $0.500    west-1          SoldOut (60m)   2      4/20 D vCPUs
general    large   8      32Gi     -      on-demand   $0.500    west-2          Available       2      4/20 D vCPUs
general    gpu     4      16Gi     1 t4   on-demand   $3.000    west-1,west-2   QuotaExceeded   0      8/10 N vCPUs
`)
	wantJSON(t, w.run("instance-types", "--gpu=t4", "--zone=west-1", "-o", "json"), `{"instanceTypes": [{
		"nodePool": "general", "nodeClass": "AzureNodeClass/default", "name": "gpu", "arch": "amd64", "cpus": 4, "memoryMiB": 16384,
		"gpu": {"count": 1, "manufacturer": "nvidia", "model": "t4", "memoryMiB": 16384, "devices": 1},
		"allocatable": {"cpu": "3900m", "memory": "15Gi", "ephemeral-storage": "90Gi", "pods": "110", "nvidia.com/gpu": "1"},
		"offerings": [{"zone": "west-1", "capacityType": "on-demand", "hourlyPrice": 3, "available": false, "reason": "QuotaExceeded",
			"message": "no room for gpu: 8 of 10 N vCPUs in use, and 4 more needed; ask for more",
			"quotas": [{"name": "N vCPUs", "used": 8, "limit": 10, "needed": 4}]}]}]}`)

	w.soldOut("gpu", "", time.Hour)
	if got := w.run("instance-types", "--gpu=t4").stdout; strings.Count(got, "\n") != 2 {
		t.Errorf("want no row for zone 0, got\n%s", got)
	}

	w = newWorld(t)
	w.onHosts(1)
	wantText(t, w.run("instance-types").stdout, `
NODEPOOL   SIZE   CPUS   MEMORY   GPUS   CAPACITY   PRICE/H   ZONES   STATE             ROOM   QUOTA
general    gpu    4      16Gi     1 t4   reserved   unknown   a       Available         1      1/2 t4 GPUs on host a
general    gpu    4      16Gi     1 t4   reserved   unknown   b       HostUnreachable   -      -
`)
}

func TestInstanceTypesFilters(t *testing.T) {
	w := busyWorld(t)
	w.addPool("tiny").Spec.Template.Spec.Requirements = []bf.Requirement{bf.Require(corev1.LabelInstanceTypeStable, "In", "small")}
	w.addPool("broken").Spec.Template.Spec.NodeClassRef.Name = "missing"
	for args, want := range map[string]string{
		"":                                  "general/small general/large general/gpu tiny/small",
		"tiny":                              "tiny/small",
		"--nodepool tiny":                   "tiny/small",
		"--nodeclass default":               "/small /large /gpu",
		"--gpu T4":                          "general/gpu",
		"--gpu a100,nvidia":                 "general/gpu",
		"--gpu any":                         "general/gpu",
		"--gpu a100":                        "",
		"general --gpu none":                "general/small general/large",
		"--min-gpus 2":                      "",
		"--min-cpus 8":                      "general/large",
		"--min-memory 16Gi":                 "general/large general/gpu",
		"general --max-price 0.5":           "general/small general/large",
		"--arch arm64":                      "",
		"general --available --zone west-1": "general/small",
		"--capacity-type spot":              "",
		"--capacity-type spot --all":        "tiny/small",
	} {
		r := w.run(append([]string{"instance-types", "-o", "json"}, strings.Fields(args)...)...)
		got := lo.Map(decode[instancetypes.Report](t, r).InstanceTypes, func(it instancetypes.InstanceType, _ int) string { return it.NodePool + "/" + it.Name })
		if strings.Join(got, " ") != want || r.code != 0 {
			t.Errorf("%q: got %v and code %d, want %s", args, got, r.code, want)
		}
	}
	if r := w.run("instance-types", "--gpu=a100"); r.stdout != "" || !strings.Contains(r.stderr, "NodePool broken: ") || !strings.Contains(r.stderr, "The GPU models are t4.") {
		t.Errorf("got %+v", r)
	}
}
