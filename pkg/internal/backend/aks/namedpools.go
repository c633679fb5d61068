package aks

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// idleListAge is how old the main back end's list may be, and still vouch that there is no named pool.
const idleListAge = 2 * time.Minute

var poolName = regexp.MustCompile(`^[a-z][a-z0-9]{0,11}$`)

// NamedPools is most of a back end whose machines are agent pools with the names of their claims, as KAITO's are.
// It shares the clients and the caches of the main back end, and works only while that is started.
type NamedPools struct {
	sameAsMain
	aks *Backend
	// launched is when a pool was last asked for.
	launched atomic.Pointer[time.Time]
}

// sameAsMain has the methods that NamedPools takes from the main back end as they are.
type sameAsMain interface {
	backend.Pricer
	backend.Adviser
	backend.Upgrader
	Revision() uint64
	CheckLabel(key, value string) error
	Delete(ctx context.Context, m backend.Machine) error
	EvictionNotice(node *corev1.Node) (time.Time, bool)
	CanReboot() bool
	Reboot(ctx context.Context, m backend.Machine, providerID string) error
}

// NamedPools returns those of the same cluster.
func (b *Backend) NamedPools() *NamedPools { return &NamedPools{sameAsMain: b, aks: b} }

// InspectSpec is Inspect for a spec that belongs to no AzureNodeClass, and so has the defaults that the system pool has now.
func (n *NamedPools) InspectSpec(spec *v1alpha1.AzureNodeClassSpec) backend.Inspection {
	return n.aks.inspectWith(spec, nil, catalog.ModePools)
}

// Predict returns one size as such a spec would set it up, without prices.
func (n *NamedPools) Predict(spec *v1alpha1.AzureNodeClassSpec, size string) backend.Size {
	return catalog.Resolve(spec, n.aks.cluster.get().value, catalog.ModePools).Size(n.aks.sku(size), catalog.PriceList{})
}

// Start implements backend.Backend. The main back end keeps the catalogue fresh.
func (n *NamedPools) Start(context.Context) error { return nil }

// LaunchID implements backend.Machines. The pool has the claim's own name.
func (n *NamedPools) LaunchID(owner backend.Owner) backend.MachineID {
	return backend.MachineID(owner.Name)
}

// MachineOf implements backend.Machines.
func (n *NamedPools) MachineOf(providerID string) (backend.MachineID, bool) {
	vm, ok := n.aks.parseProviderID(providerID)
	return vm.machine, ok && isClaimName(vm.machine)
}

func isClaimName(id backend.MachineID) bool {
	name := string(id)
	return poolName.MatchString(name) && !hashedName.MatchString(name) && !sharedName.MatchString(name)
}

// OwnsNode implements backend.NodeFinder.
func (n *NamedPools) OwnsNode(node *corev1.Node) bool {
	return lo.HasKey(node.Labels, v1alpha1.LabelNodeClaimUID) || hasOwnerLabels(node.Labels)
}

// hasOwnerLabels is gpu-provisioner's own test for its pools.
func hasOwnerLabels[V string | *string](labels map[string]V) bool {
	return lo.HasKey(labels, karpv1.NodePoolLabelKey) && slices.ContainsFunc(backend.OwnerLabels(), func(key string) bool { return lo.HasKey(labels, key) })
}

// namedPoolOwner is ownerOf for a pool that is named after its claim. One that gpu-provisioner made has
// no mark, and so no UID: it is Joiner's only by way of a claim of the same name.
func (b *Backend) namedPoolOwner(id backend.MachineID, pool *acs.ManagedClusterAgentPoolProfileProperties) (backend.Owner, bool) {
	if owner, marked := b.mark(pool.Tags); marked && owner.Name == string(id) {
		return owner, true
	}
	return backend.Owner{Name: string(id)}, hasOwnerLabels(pool.NodeLabels)
}

// LaunchPool is Launch with the two settings that such a pool has. A disk of zero GiB leaves its size to AKS.
func (n *NamedPools) LaunchPool(ctx context.Context, req backend.Request, osSKU string, diskGiB int32) (backend.Machine, error) {
	id := n.LaunchID(req.Owner)
	if !isClaimName(id) {
		return backend.Machine{}, &backend.ConfigError{Cause: backend.Cause{Reason: "InvalidName", Detail: fmt.Sprintf(
			"the claim's name becomes that of its agent pool, so it must match %s and not look like one of Joiner's own", poolName)}}
	}
	m, err := n.aks.launch(ctx, n.aks.assign(id, catalog.ModePools), req, id, false, func(_ catalog.Cluster, s catalog.SKU) acs.AgentPool { return n.newPool(s, req, osSKU, diskGiB) })
	n.launched.Store(new(time.Now()))
	if errors.Is(err, backend.ErrForeign) {
		return m, &backend.ConfigError{Cause: backend.Cause{Reason: "NameTaken", Detail: fmt.Sprintf("the agent pool %s is someone else's", id),
			Remedy: "give the claim another name"}}
	}
	return m, err
}

// newPool leaves to AKS all that gpu-provisioner does: subnet, driver and security, and the zone unless the offering has one.
func (n *NamedPools) newPool(s catalog.SKU, req backend.Request, osSKU string, diskGiB int32) acs.AgentPool {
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
		OSSKU:             new(acs.OSSKU(osSKU)),
		OSDiskSizeGB:      lo.EmptyableToPtr(diskGiB),
		AvailabilityZones: zones,
		UpgradeSettings:   n.aks.poolUpgradeSettings(nil),
		NodeLabels:        poolLabels(req.Labels),
		NodeTaints:        poolTaints(req.Taints),
		Tags: map[string]*string{
			tagCluster:   new(n.aks.clusterMark()),
			tagClaimUID:  new(string(req.Owner.UID)),
			tagClaimName: &req.Owner.Name,
		},
	}}
}

// Get implements backend.Machines. Users choose these names, so another's pool of that name is just no machine.
func (n *NamedPools) Get(ctx context.Context, id backend.MachineID) (backend.Machine, error) {
	if !isClaimName(id) {
		return backend.Machine{}, backend.ErrNotFound
	}
	m, err := n.aks.Get(ctx, id)
	if errors.Is(err, backend.ErrForeign) {
		return m, backend.ErrNotFound
	}
	return m, err
}

// List implements backend.Machines. The main back end's list of pools serves if it is fresh, or if there are no named pools.
func (n *NamedPools) List(ctx context.Context) (backend.Listing, error) {
	last := lo.FromPtr(n.aks.poolsListed.Load())
	known := inNamedPools(last.machines)
	age, sinceLaunch := time.Since(last.started), last.started.Sub(lo.FromPtr(n.launched.Load()))
	unused := len(known) == 0 && age < idleListAge && sinceLaunch > listLag
	if c := n.aks.cluster.get(); c.known && c.err == nil && (unused || age < fresh && sinceLaunch > 0) {
		return backend.Listing{Machines: known, DeletionFreeze: c.value.DeletionFreeze}, nil
	}
	c, err := n.aks.cluster.refresh(ctx)
	if err != nil {
		return backend.Listing{}, err
	}
	pools, err := n.aks.listPools(ctx)
	if err != nil {
		return backend.Listing{}, err
	}
	machines := inNamedPools(pools.machines)
	if !sameStates(known, machines) {
		n.aks.usages.kick()
	}
	return backend.Listing{Machines: machines, DeletionFreeze: c.DeletionFreeze}, nil
}

func inNamedPools(all []backend.Machine) []backend.Machine {
	return lo.Filter(all, func(m backend.Machine, _ int) bool { return isClaimName(m.ID) })
}
