package kaito

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// Backend serves the claims that KAITO itself makes. It makes the same pools as gpu-provisioner,
// whatever --azure-mode says, so that either program can take over from the other.
type Backend struct {
	*aks.NamedPools
	// gpuProvisionerRuns reports whether gpu-provisioner serves the claims at present.
	gpuProvisionerRuns func() bool
}

var (
	_ backend.NodeVerifier  = (*Backend)(nil)
	_ backend.Yielder       = (*Backend)(nil)
	_ backend.FailureWorder = (*Backend)(nil)

	errYielded = errors.New("gpu-provisioner runs, and KAITO's pools are left to it")

	// perClaimLabels follow from the operating system and the disk that each claim asks for, so no size can promise a value.
	perClaimLabels = []string{
		catalog.LabelOSSKU, catalog.LabelOSSKURequested, catalog.LabelOSSKUEffective,
		catalog.LabelStorageProfile, catalog.LabelStorageTier, "storageprofile", "storagetier",
	}
)

// NewBackend returns a back end that launches and deletes nothing while gpuProvisionerRuns reports that gpu-provisioner runs.
func NewBackend(azure *aks.Backend, gpuProvisionerRuns func() bool) *Backend {
	return &Backend{NamedPools: azure.NamedPools(), gpuProvisionerRuns: gpuProvisionerRuns}
}

// Yielded implements backend.Yielder.
func (b *Backend) Yielded() bool { return b.gpuProvisionerRuns() }

// Name implements backend.Backend.
func (b *Backend) Name() string { return "kaito" }

// NewNodeClass implements backend.Backend.
func (b *Backend) NewNodeClass() backend.NodeClass { return &kaitoapi.KaitoNodeClass{} }

// Inspect implements backend.Catalog. All offerings are on demand.
func (b *Backend) Inspect(backend.NodeClass) backend.Inspection {
	in := b.InspectSpec(&v1alpha1.AzureNodeClassSpec{
		Security: &v1alpha1.Security{EncryptionAtHost: new(false), FIPS: new(false), SecureBoot: new(false), VTPM: new(false)},
	})
	in.Sizes = slices.Clone(in.Sizes)
	for i := range in.Sizes {
		size := &in.Sizes[i]
		size.Offerings = lo.Reject(size.Offerings, func(o backend.Offering, _ int) bool {
			return o.CapacityType != karpv1.CapacityTypeOnDemand
		})
		size.Labels = lo.Assign(size.Labels, map[string]string{kaitoapi.LabelMachineType: machineType(size.Name)})
		for _, key := range perClaimLabels {
			size.Labels[key] = ""
		}
		// KAITO brings its own device plug-in, so the chart's must not run on these nodes.
		size.GPU.Plugin = ""
		// KAITO lists confidential sizes, and gpu-provisioner lets AKS decide whether they can launch, so Joiner does too.
		if size.Unusable == catalog.UnusableConfidential {
			size.Unusable = ""
		}
	}
	return in
}

func machineType(size string) string {
	return lo.Ternary(strings.HasPrefix(size, "Standard_N"), "gpu", "cpu")
}

// requestedDiskGiB returns the disk size that a claim asks for, or zero if the claim leaves the disk size to AKS.
func requestedDiskGiB(claim *karpv1.NodeClaim) int32 {
	disk := claim.Spec.Resources.Requests[kaitoapi.ResourceDisk]
	return int32(min(disk.Value()>>30, 1<<20))
}

// PredictDisk returns the resources of a node with the disk that the claim asks for. Only the disk's figures mean anything.
func (b *Backend) PredictDisk(claim *karpv1.NodeClaim) (capacity, allocatable corev1.ResourceList) {
	spec := &v1alpha1.AzureNodeClassSpec{OSDisk: &v1alpha1.OSDisk{SizeGB: lo.EmptyableToPtr(requestedDiskGiB(claim))}}
	size := b.Predict(spec, claim.Labels[corev1.LabelInstanceTypeStable])
	return size.Capacity, resources.Subtract(size.Capacity, size.Eviction)
}

// Settings implements backend.Catalog. A KaitoNodeClass has none.
func (b *Backend) Settings(backend.NodeClass) any { return struct{}{} }

// Drift implements backend.Catalog. Core replaces no claim that lacks a NodePool.
func (b *Backend) Drift(backend.NodeClass, backend.Machine) (backend.Drift, error) {
	return backend.Drift{}, nil
}

// Delete implements backend.Machines.
func (b *Backend) Delete(ctx context.Context, m backend.Machine) error {
	if b.Yielded() {
		return errYielded
	}
	return b.NamedPools.Delete(ctx, m)
}

// Launch implements backend.Machines.
func (b *Backend) Launch(ctx context.Context, req backend.Request) (backend.Machine, error) {
	if b.Yielded() {
		return backend.Machine{}, errYielded
	}
	claim := req.Claim
	req.Labels = lo.Assign(req.Labels, map[string]string{
		// A Workspace may select this label. A KAITO claim does not keep it, so the Node must get it from the pool.
		karpv1.CapacityTypeLabelKey:     req.Offering.CapacityType,
		karpv1.NodePoolLabelKey:         cmp.Or(claim.Labels[karpv1.NodePoolLabelKey], kaitoapi.NodePool),
		kaitoapi.LabelMachineType:       machineType(req.Size.Name),
		kaitoapi.LabelCreationTimestamp: claim.CreationTimestamp.UTC().Format("2006-01-02T15-04-05Z"),
	})
	osSKU := lo.Ternary(strings.EqualFold(claim.Annotations[kaitoapi.AnnotationImageFamily], "azurelinux"), "AzureLinux", "Ubuntu")
	return b.LaunchPool(ctx, req, osSKU, requestedDiskGiB(claim))
}
