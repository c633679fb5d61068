package bench

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	kwokapis "sigs.k8s.io/karpenter/kwok/apis"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// floorPort can be fixed, since "make bench" has a network namespace to itself.
const floorPort = "6060"

// startFloor puts the kwok provider, at its own defaults, in Joiner's place. The two share
// core's defaults for batching, client QPS, workers and the log level.
func startFloor(t *testing.T) *track {
	interfaces, err := net.Interfaces()
	check(t, err)
	if lo.SomeBy(interfaces, func(i net.Interface) bool { return i.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }) {
		t.Fatal(`the kwok provider listens on every interface, and there is more than loopback here: run "make bench"`)
	}
	tr := newTrack(t, noLimits)
	catalog := filepath.Join(t.TempDir(), "instance-types.json")
	check(t, os.WriteFile(catalog, tr.catalog(), 0o600))
	tr.StopController()
	tr.playKubelets()
	tr.Apply(string(kwokapis.KWOKNodeClassCRD))
	tr.Kubectl("wait", "--for=condition=Established", "crd/"+kwokapis.CRDs[0].Name)
	tr.Apply("{apiVersion: " + kwokapis.Group + "/v1alpha1, kind: KWOKNodeClass, metadata: {name: default}}")

	// As an administrator it would be exempt from the API server's priority and fairness, so it gets Joiner's account.
	account := tr.Status().Controller.Namespace
	tr.Kubectl("create", "clusterrolebinding", "kwok", "--clusterrole=cluster-admin", "--group=system:serviceaccounts:"+account)
	kubeconfig := filepath.Join(tr.Dir, ".joiner-sandbox", "run", "joiner.kubeconfig")

	tr.log = filepath.Join(t.TempDir(), "kwok.log")
	tr.metricsURL, tr.pprofURL = "http://127.0.0.1:"+floorPort+"/metrics", "http://127.0.0.1:"+floorPort+"/debug/pprof"
	log, err := os.Create(tr.log)
	check(t, err)
	defer log.Close()
	kwok := exec.CommandContext(t.Context(), h.Binary(t, "bench/kwok"), "--instance-types-file-path="+catalog,
		"--leader-election-namespace=kube-system", "--metrics-port="+floorPort, "--health-probe-port=0")
	if *profiles != "" {
		kwok.Args = append(kwok.Args, "--enable-profiling")
	}
	kwok.Env, kwok.Stdout, kwok.Stderr = []string{"KUBECONFIG=" + kubeconfig}, log, log
	check(t, kwok.Start())
	t.Cleanup(func() {
		_ = kwok.Wait() // The test's context has killed it.
		if out, _ := os.ReadFile(tr.log); t.Failed() {
			t.Logf("the end of the kwok provider's log:\n%s", out[max(0, len(out)-8000):])
		}
	})
	tr.controller = kwok.Process.Pid

	tr.open(h.NodePool("bench", func(pool *karpv1.NodePool) {
		pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: kwokapis.Group, Kind: "KWOKNodeClass", Name: "default"}
	}))
	return tr
}

// kwokOverhead is what the kwok provider takes off every type's resources.
var kwokOverhead = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("10Mi")}

type kwokType struct {
	Name, Architecture string
	OperatingSystems   []corev1.OSName
	Resources          corev1.ResourceList
	Offerings          []kwokOffering
}

type kwokOffering struct {
	Price        float64
	Requirements []corev1.NodeSelectorRequirement
}

// catalog asks the running Joiner for its sizes, and returns them as a file for the kwok provider.
func (tr *track) catalog() []byte {
	// The controller publishes at its start and then every few seconds.
	tr.Create(h.NodeClass("default"))
	var listed struct {
		InstanceTypes []struct {
			Name, Arch  string
			Allocatable corev1.ResourceList
			Offerings   []struct {
				Zone, CapacityType string
				HourlyPrice        float64
			}
		}
	}
	tr.Eventually("Joiner lists its sizes", time.Minute, func() error {
		out, err := h.Run(h.Binary(tr.t, "kubectl-joiner"), "instance-types", "--nodeclass=default", "--output=json", "--kubeconfig="+tr.Kubeconfig)
		if err != nil {
			return err
		}
		check(tr.t, json.Unmarshal([]byte(out), &listed))
		return h.Expect(len(listed.InstanceTypes) > 0, "there are none")
	})

	is := func(key, value string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	}
	var types []kwokType
	for _, it := range listed.InstanceTypes {
		t := kwokType{Name: it.Name, Architecture: it.Arch, OperatingSystems: []corev1.OSName{corev1.Linux}, Resources: resources.Merge(it.Allocatable, kwokOverhead)}
		for _, o := range it.Offerings {
			t.Offerings = append(t.Offerings, kwokOffering{o.HourlyPrice, []corev1.NodeSelectorRequirement{
				is(corev1.LabelTopologyZone, o.Zone), is(karpv1.CapacityTypeLabelKey, o.CapacityType),
			}})
		}
		types = append(types, t)
	}
	return lo.Must(json.Marshal(types))
}
