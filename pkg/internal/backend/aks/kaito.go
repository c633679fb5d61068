package aks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/kaito"
)

// idleListAge is how old the main back end's list may be, and still vouch that KAITO has no pool.
const idleListAge = 2 * time.Minute

var poolName = regexp.MustCompile(`^[a-z][a-z0-9]{0,11}$`)

// KAITO is the back end for KAITO's claims. It makes the pools that gpu-provisioner
// would, so that either can take over from the other, in either mode. All else it shares with a Backend.
type KAITO struct {
	aks *Backend
	// launched is when a pool was last asked for.
	launched atomic.Pointer[time.Time]
	// otherRuns reports whether gpu-provisioner serves the claims at present.
	otherRuns func() bool
}

var (
	_ backend.Backend    = (*KAITO)(nil)
	_ backend.NodeFinder = (*KAITO)(nil)
	_ backend.Yielder    = (*KAITO)(nil)

	errYielded = errors.New("gpu-provisioner runs, and KAITO's pools are left to it")

	// perClaimLabels follow from the system and the disk that each claim asks for, so no size can promise a value.
	perClaimLabels = []string{
		catalog.LabelOSSKU, catalog.LabelOSSKURequested, catalog.LabelOSSKUEffective,
		catalog.LabelStorageProfile, catalog.LabelStorageTier, "storageprofile", "storagetier",
	}
)

// KAITO returns the back end for KAITO's claims on the same cluster. It works only while b is started.
func (b *Backend) KAITO() *KAITO { return &KAITO{aks: b, otherRuns: func() bool { return false }} }

// YieldWhile tells the back end how to find out whether gpu-provisioner runs. It must be called before any controller starts.
func (k *KAITO) YieldWhile(otherRuns func() bool) { k.otherRuns = otherRuns }

// Yielded implements backend.Yielder.
func (k *KAITO) Yielded() bool { return k.otherRuns() }

// Name implements backend.Backend.
func (k *KAITO) Name() string { return "kaito" }

// NewNodeClass implements backend.Backend.
func (k *KAITO) NewNodeClass() backend.NodeClass { return &kaito.KaitoNodeClass{} }

// Start implements backend.Backend. The main back end keeps the catalogue fresh.
func (k *KAITO) Start(context.Context) error { return nil }

// Revision implements backend.Catalog.
func (k *KAITO) Revision() uint64 { return k.aks.Revision() }

// Inspect implements backend.Catalog. All offerings are on demand.
func (k *KAITO) Inspect(backend.NodeClass) backend.Inspection {
	in := k.aks.inspect(&v1alpha1.AzureNodeClassSpec{
		Security: &v1alpha1.Security{EncryptionAtHost: new(false), FIPS: new(false), SecureBoot: new(false), VTPM: new(false)},
	}, catalog.ModePools)
	in.Sizes = slices.Clone(in.Sizes)
	for i := range in.Sizes {
		size := &in.Sizes[i]
		size.Offerings = lo.Reject(size.Offerings, func(o backend.Offering, _ int) bool {
			return o.CapacityType != karpv1.CapacityTypeOnDemand
		})
		size.Labels = lo.Assign(size.Labels, map[string]string{kaito.LabelMachineType: machineType(size.Name)})
		for _, key := range perClaimLabels {
			size.Labels[key] = ""
		}
		// KAITO brings its own device plug-in, so the chart's must keep off.
		size.GPU.Plugin = ""
		// KAITO lists such sizes, and gpu-provisioner leaves the verdict to AKS.
		if size.Unusable == catalog.UnusableConfidential {
			size.Unusable = ""
		}
	}
	return in
}

func machineType(size string) string {
	return lo.Ternary(strings.HasPrefix(size, "Standard_N"), "gpu", "cpu")
}

// requestedDiskGiB is zero if the claim leaves the size to AKS.
func requestedDiskGiB(claim *karpv1.NodeClaim) int32 {
	disk := claim.Spec.Resources.Requests[kaito.ResourceDisk]
	return int32(min(disk.Value()>>30, 1<<20))
}

// PredictDisk returns the resources of a node with the disk that the claim asks for. Only the disk's figures mean anything.
func (k *KAITO) PredictDisk(claim *karpv1.NodeClaim) (capacity, allocatable corev1.ResourceList) {
	spec := &v1alpha1.AzureNodeClassSpec{OSDisk: &v1alpha1.OSDisk{SizeGB: lo.EmptyableToPtr(requestedDiskGiB(claim))}}
	size := catalog.Resolve(spec, k.aks.cluster.get().value, catalog.ModePools).Size(k.aks.sku(claim.Labels[corev1.LabelInstanceTypeStable]), catalog.PriceList{})
	return size.Capacity, resources.Subtract(size.Capacity, size.Eviction)
}

// Settings implements backend.Catalog. A KaitoNodeClass has none.
func (k *KAITO) Settings(backend.NodeClass) any { return struct{}{} }

// Drift implements backend.Catalog. Core replaces no claim that lacks a NodePool.
func (k *KAITO) Drift(backend.NodeClass, backend.Machine) (backend.Drift, error) {
	return backend.Drift{}, nil
}

// CheckLabel implements backend.Catalog.
func (k *KAITO) CheckLabel(key, value string) error { return k.aks.CheckLabel(key, value) }

// LaunchID implements backend.Machines. The pool has the claim's own name.
func (k *KAITO) LaunchID(owner backend.Owner) backend.MachineID { return backend.MachineID(owner.Name) }

// MachineOf implements backend.Machines.
func (k *KAITO) MachineOf(providerID string) (backend.MachineID, bool) {
	vm, ok := k.aks.parseProviderID(providerID)
	return vm.machine, ok && isKAITOName(vm.machine)
}

func isKAITOName(id backend.MachineID) bool {
	name := string(id)
	return poolName.MatchString(name) && !hashedName.MatchString(name) && !sharedName.MatchString(name)
}

// OwnsNode implements backend.NodeFinder.
func (k *KAITO) OwnsNode(node *corev1.Node) bool {
	return lo.HasKey(node.Labels, v1alpha1.LabelNodeClaimUID) || hasKAITOLabels(node.Labels)
}

// hasKAITOLabels is gpu-provisioner's own test for its pools.
func hasKAITOLabels[V string | *string](labels map[string]V) bool {
	return lo.HasKey(labels, karpv1.NodePoolLabelKey) && (lo.HasKey(labels, kaito.LabelWorkspace) || lo.HasKey(labels, kaito.LabelRAGEngine))
}

// kaitoOwner is ownerOf for a pool with a KAITO name. One that gpu-provisioner made has
// no mark, and so no UID: it is Joiner's only by way of a claim of the same name.
func (b *Backend) kaitoOwner(id backend.MachineID, pool *acs.ManagedClusterAgentPoolProfileProperties) (backend.Owner, bool) {
	if owner, marked := b.mark(pool.Tags); marked && owner.Name == string(id) {
		return owner, true
	}
	return backend.Owner{Name: string(id)}, hasKAITOLabels(pool.NodeLabels)
}

// Launch implements backend.Machines.
func (k *KAITO) Launch(ctx context.Context, req backend.Request) (backend.Machine, error) {
	if k.Yielded() {
		return backend.Machine{}, errYielded
	}
	id := k.LaunchID(req.Owner)
	if !isKAITOName(id) {
		return backend.Machine{}, &backend.ConfigError{Cause: backend.Cause{Reason: "InvalidName", Detail: fmt.Sprintf(
			"the claim's name becomes that of its agent pool, so it must match %s and not look like one of Joiner's own", poolName)}}
	}
	m, err := k.aks.launch(ctx, k.aks.assign(id, catalog.ModePools), req, id, false, func(_ catalog.Cluster, s catalog.SKU) acs.AgentPool { return k.newPool(s, req) })
	k.launched.Store(new(time.Now()))
	if errors.Is(err, backend.ErrForeign) {
		return m, &backend.ConfigError{Cause: backend.Cause{Reason: "NameTaken", Detail: fmt.Sprintf("the agent pool %s is someone else's", id),
			Remedy: "give the claim another name"}}
	}
	return m, err
}

// newPool leaves to AKS all that gpu-provisioner does: subnet, driver and security, and the zone unless the offering has one.
func (k *KAITO) newPool(s catalog.SKU, req backend.Request) acs.AgentPool {
	claim := req.Claim
	labels := lo.Assign(req.Labels, map[string]string{
		// A Workspace may select this label, and its Node cannot get it from the claim, which does not keep it.
		karpv1.CapacityTypeLabelKey:  req.Offering.CapacityType,
		karpv1.NodePoolLabelKey:      cmp.Or(claim.Labels[karpv1.NodePoolLabelKey], kaito.NodePool),
		kaito.LabelMachineType:       machineType(s.Name),
		kaito.LabelCreationTimestamp: claim.CreationTimestamp.UTC().Format("2006-01-02T15-04-05Z"),
	})
	var zones []*string
	if !req.Offering.Anywhere {
		zones = []*string{new(apiZone(req.Offering.Zone))}
	}
	return acs.AgentPool{Properties: &acs.ManagedClusterAgentPoolProfileProperties{
		Count:             new(int32(1)),
		Mode:              new(acs.AgentPoolModeUser),
		Type:              new(acs.AgentPoolTypeVirtualMachineScaleSets),
		VMSize:            &s.Name,
		OSType:            new(acs.OSTypeLinux),
		OSSKU:             new(lo.Ternary(strings.EqualFold(claim.Annotations[kaito.AnnotationImageFamily], "azurelinux"), acs.OSSKUAzureLinux, acs.OSSKUUbuntu)),
		OSDiskSizeGB:      lo.EmptyableToPtr(requestedDiskGiB(claim)),
		AvailabilityZones: zones,
		UpgradeSettings:   k.aks.poolUpgradeSettings(nil),
		NodeLabels:        poolLabels(labels),
		NodeTaints:        poolTaints(req.Taints),
		Tags: map[string]*string{
			tagCluster:   new(k.aks.clusterMark()),
			tagClaimUID:  new(string(req.Owner.UID)),
			tagClaimName: &req.Owner.Name,
		},
	}}
}

// Get implements backend.Machines. Users choose these names, so another's pool of that name is just no machine.
func (k *KAITO) Get(ctx context.Context, id backend.MachineID) (backend.Machine, error) {
	if !isKAITOName(id) {
		return backend.Machine{}, backend.ErrNotFound
	}
	m, err := k.aks.Get(ctx, id)
	if errors.Is(err, backend.ErrForeign) {
		return m, backend.ErrNotFound
	}
	return m, err
}

// List implements backend.Machines. The main back end's list of pools serves if it is fresh, or if KAITO is not in use.
func (k *KAITO) List(ctx context.Context) (backend.Listing, error) {
	last := lo.FromPtr(k.aks.poolsListed.Load())
	known := kaitoMachines(last.machines)
	age, sinceLaunch := time.Since(last.started), last.started.Sub(lo.FromPtr(k.launched.Load()))
	unused := len(known) == 0 && age < idleListAge && sinceLaunch > listLag
	if c := k.aks.cluster.get(); c.known && c.err == nil && (unused || age < fresh && sinceLaunch > 0) {
		return backend.Listing{Machines: known, DeletionFreeze: c.value.DeletionFreeze}, nil
	}
	c, err := k.aks.cluster.refresh(ctx)
	if err != nil {
		return backend.Listing{}, err
	}
	pools, err := k.aks.listPools(ctx)
	if err != nil {
		return backend.Listing{}, err
	}
	machines := kaitoMachines(pools.machines)
	if !sameStates(known, machines) {
		k.aks.usages.kick()
	}
	return backend.Listing{Machines: machines, DeletionFreeze: c.DeletionFreeze}, nil
}

func kaitoMachines(all []backend.Machine) []backend.Machine {
	return lo.Filter(all, func(m backend.Machine, _ int) bool { return isKAITOName(m.ID) })
}

// Delete implements backend.Machines.
func (k *KAITO) Delete(ctx context.Context, m backend.Machine) error {
	if k.Yielded() {
		return errYielded
	}
	return k.aks.Delete(ctx, m)
}

// EvictionNotice implements backend.Machines.
func (k *KAITO) EvictionNotice(node *corev1.Node) (time.Time, bool) {
	return k.aks.EvictionNotice(node)
}

// CanReboot implements backend.Machines.
func (k *KAITO) CanReboot() bool { return k.aks.CanReboot() }

// Reboot implements backend.Machines.
func (k *KAITO) Reboot(ctx context.Context, m backend.Machine, providerID string) error {
	return k.aks.Reboot(ctx, m, providerID)
}
