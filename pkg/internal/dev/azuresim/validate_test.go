package azuresim_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

const subnet = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/net/subnets/nodes"

func manyTags(n int) string {
	tags := make([]string, n)
	for i := range tags {
		tags[i] = fmt.Sprintf(`"t%d":""`, i)
	}
	return `"tags":{` + strings.Join(tags, ",") + "}"
}

func TestPoolNames(t *testing.T) {
	e := newEnv(t)
	for _, name := range []string{"Upper", "1st", "with-dash", "thirteenchars"} {
		e.fails(e.tryPut(name, sized(d2)), 400, "InvalidParameter", name)
	}
	equal(t, "twelve characters", e.tryPut("twelvechars1", sized(d2)), nil)
}

func TestRefusedCreates(t *testing.T) {
	const invalid, spot = "InvalidParameter", `"scaleSetPriority":"Spot"`
	for _, tc := range []struct{ name, properties, code, fragment string }{
		{"no size", `{}`, invalid, "vmSize"},
		{"unknown size", sized("Standard_X1"), "VMSizeNotSupported", "is not supported for subscription"},
		{"image", sized(d2, `"nodeImageVersion":"x"`), invalid, "nodeImageVersion"},
		{"count", sized(d2, `"count":1001`), invalid, "count"},
		{"few pods", sized(d2, `"maxPods":9`), invalid, "maxPods"},
		{"many pods", sized(d2, `"maxPods":251`), invalid, "maxPods"},
		{"small disk", sized(d2, `"osDiskSizeGB":29`), invalid, "osDiskSizeGB"},
		{"subnet", sized(d2, `"vnetSubnetID":"nodes"`), invalid, "vnetSubnetID"},
		{"reservation", sized(d2, `"capacityReservationGroupID":"`+subnet+`"`), invalid, "capacityReservationGroupID"},
		{"surge", sized(d2, `"upgradeSettings":{"maxSurge":"some"}`), invalid, "maxSurge"},
		{"image collection", sized(d2, `"kubeletConfig":{"imageGcHighThreshold":50,"imageGcLowThreshold":60}`), invalid, "imageGcLowThreshold"},
		{"autoscaling", sized(d2, `"enableAutoScaling":true`), invalid, "minCount"},
		{"newer version", sized(d2, `"orchestratorVersion":"1.34.4"`), "NodePoolMcVersionIncompatible", "1.34.4"},
		{"old version", sized(d2, `"orchestratorVersion":"1.30"`), "NodePoolMcVersionIncompatible", "1.30"},
		{"version with a v", sized(d2, `"orchestratorVersion":"v1.34.3"`), invalid, "orchestratorVersion"},

		{"preview taints", sized(d2, `"nodeInitializationTaints":["a=b:NoSchedule"]`), "UnmarshalError", "nodeInitializationTaints"},
		{"preview driver type", sized(t4, `"gpuProfile":{"driverType":"CUDA"}`), "UnmarshalError", "driverType"},
		{"preview MIG", sized(t4, `"gpuProfile":{"nvidia":{"migStrategy":"Single"}}`), "UnmarshalError", "migStrategy"},
		{"preview kubelet", sized(d2, `"kubeletConfig":{"seccompDefault":"Unconfined"}`), "UnmarshalError", "seccompDefault"},
		{"preview mode", sized(d2, `"mode":"Machines"`), invalid, "mode"},
		{"preview OS", sized(d2, `"osSKU":"Flatcar"`), invalid, "osSKU"},

		{"Kubernetes zone", sized(d2, `"availabilityZones":["eastus-1"]`), "AvailabilityZoneNotSupported", "'1,2,3'"},
		{"zone 0", sized(d2, `"availabilityZones":["0"]`), "AvailabilityZoneNotSupported", "'0'"},
		{"zoneless size", sized("Standard_NC6s_v3", `"availabilityZones":["1"]`), "AvailabilityZoneNotSupported", "NC6s_v3"},

		{"AKS label", sized(d2, `"nodeLabels":{"kubernetes.azure.com/mode":"user"}`), "BadRequest", "reserved"},
		{"spot label on demand", sized(d2, `"nodeLabels":{"kubernetes.azure.com/scalesetpriority":"spot"}`), "BadRequest", "reserved"},
		{"zone label", sized(d2, `"nodeLabels":{"topology.kubernetes.io/zone":"0"}`), "BadRequest", "reserved"},
		{"k8s.io label", sized(d2, `"nodeLabels":{"k8s.io/a":"b"}`), "BadRequest", "reserved"},
		{"label value", sized(d2, `"nodeLabels":{"a":"b c"}`), "BadRequest", "a=b c"},
		{"taint without =", sized(d2, `"nodeTaints":["a:NoSchedule"]`), invalid, "key=value:Effect"},
		{"taint effect", sized(d2, `"nodeTaints":["a=b:Never"]`), invalid, "key=value:Effect"},
		{"taint twice", sized(d2, `"nodeTaints":["a=b:NoSchedule","a=c:NoSchedule"]`), invalid, "same key"},
		{"system taint", sized(d2, `"mode":"System"`, `"nodeTaints":["a=b:NoSchedule"]`), "SystemPoolHasRestrictedTaint", "a=b"},

		{"tag with a slash", sized(d2, `"tags":{"a/b":""}`), "InvalidTagNameCharacters", "a/b"},
		{"long tag name", sized(d2, `"tags":{"`+strings.Repeat("k", 513)+`":""}`), "InvalidTagNameLength", "512"},
		{"long tag value", sized(d2, `"tags":{"k":"`+strings.Repeat("v", 257)+`"}`), "InvalidTagValueLength", "256"},
		{"tag twice", sized(d2, `"tags":{"k":"","K":""}`), "DuplicateTagName", "case"},
		{"51 tags", sized(d2, manyTags(51)), "TooManyTags", "50"},

		{"system spot", sized(d2, spot, `"mode":"System"`), invalid, "system pool"},
		{"free spot", sized(d2, spot, `"spotMaxPrice":0`), invalid, "spotMaxPrice"},
		{"six decimals", sized(d2, spot, `"spotMaxPrice":0.123456`), invalid, "5 decimals"},
		{"price on demand", sized(d2, `"spotMaxPrice":1`), invalid, "Spot"},

		{"no local disk", sized(d2, `"osDiskType":"Ephemeral"`), "VMSizeDoesNotSupportEphemeralOS", d2},
		{"small local disk", sized(t4, `"osDiskType":"Ephemeral"`, `"osDiskSizeGB":177`), "VMCannotFitEphemeralOSDisk", "176"},
		{"no temporary disk", sized(d2, `"kubeletDiskType":"Temporary"`), invalid, "temporary"},
		{"trusted launch", sized("Standard_D2ps_v5", `"securityProfile":{"enableSecureBoot":true}`), invalid, "Trusted Launch"},
		{"MIG on a T4", sized(t4, `"gpuInstanceProfile":"MIG1g"`), invalid, "multi-instance"},
		{"AMD driver", sized("Standard_ND96isr_MI300X_v5"), invalid, "None"},
		{"managed without a driver", sized(t4, `"gpuProfile":{"driver":"None","nvidia":{"managementMode":"Managed"}}`), invalid, "Managed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			e := newEnv(t)
			e.fails(e.tryPut("a", tc.properties), 400, tc.code, tc.fragment)
			equal(t, "machines", e.sim.Machines(), []azuresim.Machine{})
			equal(t, "creates", e.sim.Calls().Creates, 0)
		})
	}
}

func TestAcceptedCreates(t *testing.T) {
	for name, properties := range map[string]string{
		"empty taint value":    sized(d2, `"nodeTaints":["nvidia.com/gpu=:NoSchedule"]`),
		"open label prefixes":  sized(d2, `"nodeLabels":{"karpenter.sh/nodepool":"a","node.kubernetes.io/x":"","notk8s.io/x":"y"}`),
		"50 tags":              sized(d2, manyTags(50)),
		"spot defaults":        sized(d2, `"scaleSetPriority":"Regular"`, `"scaleSetEvictionPolicy":"Delete"`, `"spotMaxPrice":-1`),
		"subnets":              sized(d2, `"vnetSubnetID":"`+subnet+`"`, `"podSubnetID":"`+subnet+`"`),
		"security":             sized(d2, `"enableEncryptionAtHost":true`, `"enableFIPS":true`, `"securityProfile":{"enableVTPM":true}`),
		"managed GPUs":         sized(t4, `"gpuProfile":{"nvidia":{"managementMode":"Managed"}}`),
		"three minors behind":  sized(d2, `"orchestratorVersion":"1.31"`),
		"the whole local disk": sized(t4, `"osDiskType":"Ephemeral"`, `"osDiskSizeGB":176`),
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, "state", *newEnv(t).apply("a", properties).ProvisioningState, "Succeeded")
		})
	}
}

func TestSizesThatTheCatalogueRulesOut(t *testing.T) {
	loaded := must(azuresim.LoadCatalog("testdata/skus.json", ""))
	for _, tc := range []struct{ properties, code, fragment string }{
		{sized("Standard_Closed"), "BadRequest", "is not allowed in your subscription"},
		{sized("Standard_Tiny"), "VMSizeNotSupported", "too small"},
		{sized("Standard_NV4as_v4", `"gpuProfile":{"driver":"None"}`), "VMSizeNotSupported", "NV4as_v4"},
		{sized("Standard_Plain", `"availabilityZones":["2"]`), "AvailabilityZoneNotSupported", "'1,3'"},
		{sized("Standard_Plain", `"scaleSetPriority":"Spot"`), "SkuNotAvailable", "spot"},
		{sized("Standard_Plain", `"enableEncryptionAtHost":true`), "VMSizeDoesNotSupportEncryptionAtHost", "Plain"},
	} {
		t.Run(tc.properties, func(t *testing.T) {
			e := newEnvWith(t, azuresim.Config{Catalog: loaded})
			equal(t, "region", e.sim.Region(), "westus2")
			e.fails(e.tryPut("a", tc.properties), 400, tc.code, tc.fragment)
		})
	}
}
