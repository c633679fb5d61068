package aks

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/akslabels"
)

const (
	aksDomain = akslabels.Domain

	// noZone is the zone label of a node that is in none.
	noZone = "0"
)

// unprefixedValues are all the values that AKS gives to the labels without a domain that Joiner predicts.
var unprefixedValues = map[string][]string{
	akslabels.Accelerator:    {backend.NVIDIA},
	akslabels.StorageProfile: {storageManaged, storageEphemeral},
	akslabels.StorageTier:    {tierPremium, tierStandard},
}

// ReleaseUnprefixedLabels lets the NodePools of another platform use accelerator, storageprofile and storagetier as
// labels of their own, which core's one table of well-known labels would prevent. It must be called before core starts.
// A pod that selects one of them on AKS then needs a NodePool that names it.
func ReleaseUnprefixedLabels() { karpv1.WellKnownLabels.Delete(lo.Keys(akslabels.Unprefixed())...) }

// zoneLabel spells one of the APIs' zones, such as "2", as Nodes do.
func zoneLabel(region, zone string) string { return region + "-" + zone }

// apiZone is the reverse of zoneLabel.
func apiZone(label string) string { return label[strings.LastIndex(label, "-")+1:] }

// CheckLabel implements backend.Catalog.
func (b *Backend) CheckLabel(key, value string) error { return CheckLabel(key, value) }

// CheckLabel returns a *backend.ConfigError for a node label that AKS keeps for itself. A label
// that Joiner predicts is never sent: it selects the sizes on which AKS sets it.
func CheckLabel(key, value string) error {
	full, unprefixed := akslabels.Unprefixed()[key]
	switch {
	case !ownedByAKS(key), akslabels.KindOf(key) == akslabels.Predicted && !unprefixed:
		return nil
	case unprefixed && slices.Contains(unprefixedValues[full], value):
		return nil
	case unprefixed && value == "" && karpv1.WellKnownLabels.Has(key):
		// Core makes up a value for a requirement that names none, unless the key is well known.
		return nil
	}
	return &backend.ConfigError{
		Reason:  "LabelOwnedByAKS",
		Message: fmt.Sprintf("AKS sets the label %s itself and lets nobody change it; use another key", key),
	}
}

func ownedByAKS(key string) bool { return akslabels.KindOf(key) != akslabels.NotAKS }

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
