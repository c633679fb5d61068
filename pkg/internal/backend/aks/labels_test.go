package aks

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// Each label that a node has must be predicted, unless the test says why it cannot be.
func TestPredictedLabelsAreThoseOfTheNodes(t *testing.T) {
	t.Parallel()
	const system, pods = "subnetID=" + subnets + "system", "podSubnetID=" + subnets + "pods"
	clusters := map[string]struct {
		config     azuresim.Config
		systemPool []string
		unknown    []string
	}{
		"overlay on AKS's network": {unknown: []string{catalog.LabelNetworkName, catalog.LabelNetworkGroup}},
		"Cilium":                   {config: azuresim.Config{Network: azuresim.Network{Dataplane: "cilium"}, KubernetesVersion: "1.35.1"}, systemPool: []string{system}},
		"an older overlay":         {config: azuresim.Config{KubernetesVersion: "1.33.5", NodeResourceGroup: "MC_(prod)_" + strings.Repeat("long_", 12) + "x"}, systemPool: []string{system}},
		"kubenet":                  {config: azuresim.Config{Network: azuresim.Network{Plugin: "kubenet", Policy: "calico"}}},
		"flat":                     {config: azuresim.Config{Network: azuresim.Network{Plugin: "azure", Policy: "azure"}}, systemPool: []string{system, "fips=true"}},
		"blocks of a pod subnet":   {systemPool: []string{system, pods, "podIPAllocationMode=StaticBlock"}},
	}
	specs := []spec{
		{},
		{OSSKU: "Ubuntu2204", OSDisk: &v1alpha1.OSDisk{Type: "Managed"}},
		{OSSKU: "Ubuntu2404", OSDisk: &v1alpha1.OSDisk{SizeGB: new(int32(64))}, Security: &v1alpha1.Security{FIPS: new(false), SecureBoot: new(true)}},
		{OSSKU: "AzureLinux", SubnetID: subnets + "own"},
		{OSSKU: "AzureLinux3", OSDisk: &v1alpha1.OSDisk{Type: "Ephemeral"}},
		{Security: &v1alpha1.Security{FIPS: new(true), VTPM: new(true)}},
	}
	for name, tc := range clusters {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inBothModes(t, func(t *testing.T, mode catalog.Mode) {
				r := newColdRig(t, azuresim.Catalog{})
				config := tc.config
				config.Clock, config.NoRateLimits = r.clock, true
				r.sim, r.config.RateLimits = lo.Must(azuresim.New(config)), false
				if tc.systemPool != nil {
					r.fault("system-pool", tc.systemPool...)
				}
				if r.switchTo(mode); mode == catalog.ModeMachines {
					r.addSharedPool()
				}
				for i, spec := range specs {
					r.class.Spec = spec
					usable := lo.Filter(r.Inspect(r.class).Sizes, func(s backend.Size, _ int) bool { return s.Unusable == "" })
					if len(usable) < len(specs) {
						t.Fatalf("class %d has only %d sizes", i, len(usable))
					}
					// Each NodeClass launches a different subset of the sizes, so that all fit within one cluster's limits and quota.
					for j := i; j < len(usable); j += len(specs) {
						size := usable[j]
						o := size.Offerings[j%len(size.Offerings)]
						req := r.request(fmt.Sprint(i, size.Name), size.Name, o.Zone, o.CapacityType)
						compareLabels(t, req, r.vm(r.run(req)).Labels, tc.unknown)
					}
				}
			})
		})
	}
}

func compareLabels(t *testing.T, req backend.Request, node map[string]string, unknown []string) {
	t.Helper()
	if node[catalog.LabelStorageProfile] == "ephemeral" {
		unknown = slices.Concat(unknown, []string{catalog.LabelStorageTier, "storagetier"})
	}
	predicted := lo.Assign(req.Size.Labels, req.Offering.Labels)
	for _, key := range slices.Concat(catalog.Labels.Predicted, catalog.Labels.PredictedUnprefixed()) {
		if value, ok := predicted[key]; !ok || value != node[key] && (value != "" || !slices.Contains(unknown, key)) {
			t.Errorf("%s: %s is predicted as %q (%t), and the node has %q", req.Owner.Name, key, value, ok, node[key])
		}
	}
	for key, value := range node {
		if catalog.Labels.KindOf(key) == backend.PredictedLabel && (catalog.CheckLabel(key, value) != nil || !karpv1.WellKnownLabels.Has(key)) {
			t.Errorf("%s: a NodePool or a pod cannot ask for %s=%s", req.Owner.Name, key, value)
		}
	}
}

func TestNetworkTaintsAreExpectedToComeOff(t *testing.T) {
	for _, taint := range []corev1.Taint{
		{Key: "node.cilium.io/agent-not-ready", Effect: corev1.TaintEffectNoSchedule},
		{Key: "node.cilium.io/agent-not-ready", Value: "true", Effect: corev1.TaintEffectNoExecute},
		{Key: corev1.TaintNodeNetworkUnavailable, Effect: corev1.TaintEffectNoSchedule},
	} {
		equal(t, taint.ToString(), scheduling.IsKnownEphemeralTaint(&taint), true)
	}
}
