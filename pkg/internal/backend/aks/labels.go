package aks

import (
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// apiZone is the zone of a Node's label as Azure's APIs spell it, such as "2".
func apiZone(label string) string { return label[strings.LastIndex(label, "-")+1:] }

// CheckLabel implements backend.Catalog.
func (b *Backend) CheckLabel(key, value string) error { return catalog.CheckLabel(key, value) }

func inDomain(key, domain string) bool {
	prefix := karpv1.GetLabelDomain(key)
	return prefix == domain || strings.HasSuffix(prefix, "."+domain)
}

// poolLabels keeps the labels that AKS takes in a pool.
func poolLabels(labels map[string]string) map[string]*string {
	out := map[string]*string{}
	for key, value := range labels {
		if value != "" && catalog.Labels.KindOf(key) == backend.UserLabel && !inDomain(key, "kubernetes.io") && !inDomain(key, "k8s.io") {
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
		if !inDomain(t.Key, catalog.LabelDomain) && t.Key != karpv1.UnregisteredTaintKey {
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
