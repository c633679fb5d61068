package aks

import (
	"strings"
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

func TestUnsupportedCombinationsAreLeftOut(t *testing.T) {
	const (
		cpu   = "D4s_v5"
		a100  = "NC24ads_A100_v4"
		linux = "AzureLinux"
	)
	secure, fips := security{secureBoot: true}, security{fips: true}
	for name, tc := range map[string]struct {
		spec                 spec
		system               security
		version, size, cause string
		mode                 Mode
	}{
		"Secure Boot and AKS's driver":  {system: secure, size: a100, cause: "secureBoot"},
		"Secure Boot and no driver":     {spec: spec{GPU: &v1alpha1.GPU{Driver: "None"}}, system: secure, size: a100},
		"Secure Boot on Azure Linux":    {spec: spec{OSSKU: linux}, system: secure, size: a100},
		"Secure Boot and AMD":           {system: secure, size: "ND96isr_MI300X_v5"},
		"Secure Boot and no GPU":        {system: secure, size: cpu},
		"FIPS and vTPM on Azure Linux":  {spec: spec{OSSKU: linux}, system: security{fips: true, vTPM: true}, size: cpu, cause: "Ubuntu 22.04"},
		"FIPS and vTPM on Ubuntu":       {system: security{fips: true, vTPM: true}, version: "1.35.0", size: cpu},
		"FIPS on 24.04":                 {spec: spec{OSSKU: "Ubuntu2404"}, system: fips, size: cpu, cause: "fips"},
		"FIPS and a pinned 24.04 image": {spec: spec{NodeImageVersion: "AKSUbuntu-2404gen2containerd-202609.07.0"}, system: fips, mode: ModeMachines, size: cpu, cause: "fips"},
		"24.04 too early":               {spec: spec{OSSKU: "Ubuntu2404"}, version: "1.31.9", size: cpu, cause: "1.32"},
		"24.04 at the last":             {spec: spec{OSSKU: "Ubuntu2404"}, version: "1.38.4", size: cpu},
		"24.04 too late":                {spec: spec{OSSKU: "Ubuntu2404"}, version: "1.39.0", size: cpu, cause: "1.38"},
		"Azure Linux and AMD":           {spec: spec{OSSKU: linux}, size: "NV24ads_V710_v5", cause: "Azure Linux"},
		"Azure Linux and M60":           {spec: spec{OSSKU: "AzureLinux3"}, size: "NV12s_v3", cause: "Azure Linux"},
		"Azure Linux and GB200":         {spec: spec{OSSKU: linux}, size: "ND128isr_NDR_GB200_v6", cause: "Azure Linux"},
		"Azure Linux and GB300":         {spec: spec{OSSKU: linux}, size: "ND128isr_GB300_v6", cause: "Azure Linux"},
		"Azure Linux and RTX PRO 6000":  {spec: spec{OSSKU: linux}, size: "NC320ds_xl_RTXPRO6000BSE_v6", cause: "Azure Linux"},
		"few pods in a pool":            {spec: spec{MaxPods: new(int32(29))}, mode: ModePools, size: cpu, cause: "maxPods"},
		"few pods on a machine":         {spec: spec{MaxPods: new(int32(10))}, mode: ModeMachines, size: cpu},
	} {
		s := sku{name: "Standard_" + tc.size, arch: "amd64", trustedLaunch: true}
		if tc.size != cpu {
			s.gpu = gpuOf(s.name, 1)
		}
		got := resolve(&tc.spec, cluster{security: tc.system, version: tc.version}, tc.mode).unusable(s)
		if (got == "") != (tc.cause == "") || !strings.Contains(got, tc.cause) {
			t.Errorf("%s: unusable is %q, want a cause with %q", name, got, tc.cause)
		}
	}
}

func TestUnsupportedClassIsNotReady(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.class.Spec.MaxPods = new(int32(10))
	r.wantCheck(v1alpha1.ConditionSizesReady, "False UnsupportedSettings")
	equal(t, "its sizes stay listed", r.size(d4).Unusable != "", true)
}
