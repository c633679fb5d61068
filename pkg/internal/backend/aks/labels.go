package aks

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const (
	aksDomain = "kubernetes.azure.com"

	labelCluster     = aksDomain + "/cluster"
	labelMode        = aksDomain + "/mode"
	labelAccelerator = aksDomain + "/accelerator"
	labelPriority    = aksDomain + "/scalesetpriority"

	// noZone is the zone label of a node that is in none.
	noZone = "0"
)

var (
	// predictedLabels are AKS's own labels that pods commonly select. Joiner knows their values beforehand.
	predictedLabels = []string{labelCluster, labelMode, labelAccelerator, labelPriority}

	onDemandLabels = map[string]string{labelPriority: ""}
	spotLabels     = map[string]string{labelPriority: "spot"}
	spotTaints     = []corev1.Taint{{Key: labelPriority, Value: "spot", Effect: corev1.TaintEffectNoSchedule}}
)

func sizeLabels(s sku, c cluster) map[string]string {
	labels := map[string]string{corev1.LabelTopologyRegion: c.region, labelMode: "user", labelCluster: "", labelAccelerator: ""}
	// How AKS shortens a name that is no label value is not documented.
	if len(validation.IsValidLabelValue(c.nodeGroup)) == 0 {
		labels[labelCluster] = c.nodeGroup
	}
	if s.gpu.Manufacturer == backend.NVIDIA {
		labels[labelAccelerator] = backend.NVIDIA
	}
	return labels
}

// zoneLabel spells one of the APIs' zones, such as "2", as Nodes do.
func zoneLabel(region, zone string) string { return region + "-" + zone }

// apiZone is the reverse of zoneLabel.
func apiZone(label string) string { return label[strings.LastIndex(label, "-")+1:] }

// CheckLabel implements backend.Catalog.
func (b *Backend) CheckLabel(key, value string) error { return CheckLabel(key, value) }

// CheckLabel returns a *backend.ConfigError for a node label that AKS keeps for itself.
func CheckLabel(key, value string) error {
	if !ownedByAKS(key) || slices.Contains(predictedLabels, key) || key == "accelerator" && value == backend.NVIDIA {
		return nil
	}
	return &backend.ConfigError{
		Reason:  "LabelOwnedByAKS",
		Message: fmt.Sprintf("AKS sets the label %s itself and lets nobody change it; use another key", key),
	}
}

func ownedByAKS(key string) bool {
	return inDomain(key, aksDomain) || slices.Contains([]string{"agentpool", "accelerator", "storageprofile", "storagetier"}, key)
}

func inDomain(key, domain string) bool {
	prefix := karpv1.GetLabelDomain(key)
	return prefix == domain || strings.HasSuffix(prefix, "."+domain)
}

// poolLabels keeps the labels that AKS takes in a pool.
func poolLabels(labels map[string]string) map[string]*string {
	out := map[string]*string{}
	for key, value := range labels {
		if value != "" && !ownedByAKS(key) && !inDomain(key, "kubernetes.io") && !inDomain(key, "k8s.io") {
			out[key] = &value
		}
	}
	return out
}

// poolTaints leaves out AKS's own, which it adds to spot pools by itself,
// and core's registration taint, which nobody could take off a pool's node again.
func poolTaints(taints []corev1.Taint) []*string {
	var out []*string
	for _, t := range taints {
		if !inDomain(t.Key, aksDomain) && t.Key != karpv1.UnregisteredTaintKey {
			out = append(out, spell(t))
		}
	}
	return out
}

// startupTaints are those that a Node joins with and that may come off, which only the Machines API allows.
func startupTaints(claim *karpv1.NodeClaim) []*string {
	return append(poolTaints(lo.FromPtr(claim).Spec.StartupTaints), spell(karpv1.UnregisteredNoExecuteTaint))
}

func spell(t corev1.Taint) *string { return new(fmt.Sprintf("%s=%s:%s", t.Key, t.Value, t.Effect)) }
