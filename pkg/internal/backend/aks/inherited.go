package aks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// settingsOf returns the settings that a NodeClass can inherit from a system pool.
func settingsOf(pool *acs.ManagedClusterAgentPoolProfile) v1alpha1.InheritedSettings {
	return v1alpha1.InheritedSettings{
		SystemPool:          lo.FromPtr(pool.Name),
		SubnetID:            lo.FromPtr(pool.VnetSubnetID),
		PodSubnetID:         lo.FromPtr(pool.PodSubnetID),
		PodIPAllocationMode: podIPModeOf(pool),
		EncryptionAtHost:    lo.FromPtr(pool.EnableEncryptionAtHost),
		FIPS:                lo.FromPtr(pool.EnableFIPS),
		SecureBoot:          lo.FromPtr(lo.FromPtr(pool.SecurityProfile).EnableSecureBoot),
		VTPM:                lo.FromPtr(lo.FromPtr(pool.SecurityProfile).EnableVTPM),
	}
}

// podIPModeOf returns a pool's pod IP allocation mode, or "" if the pool has no pod subnet.
func podIPModeOf(pool *acs.ManagedClusterAgentPoolProfile) string {
	if lo.FromPtr(pool.PodSubnetID) == "" {
		return ""
	}
	return string(cmp.Or(lo.FromPtr(pool.PodIPAllocationMode), acs.PodIPAllocationModeDynamicIndividual))
}

// inherited returns the defaults that are pinned for a class, or nil if there are none yet.
func (b *Backend) inherited(class backend.NodeClass) *v1alpha1.InheritedSettings {
	if stored := class.(*v1alpha1.AzureNodeClass).Status.Inherited; stored != nil {
		return stored
	}
	pinned, _ := b.pinnedDefaults.Load(class.GetUID())
	settings, _ := pinned.(*v1alpha1.InheritedSettings)
	return settings
}

// profileOf fills in a NodeClass's unset fields from the settings that it inherits from a system pool.
func (b *Backend) profileOf(class backend.NodeClass, c catalog.Cluster, mode catalog.Mode) catalog.Profile {
	return catalog.Resolve(specOf(class), c.WithDefaults(b.inherited(class)), mode)
}

// DefaultsPinned reports whether the class's status holds the defaults that it has inherited.
func (b *Backend) DefaultsPinned(class backend.NodeClass) bool {
	return class.(*v1alpha1.AzureNodeClass).Status.Inherited != nil
}

// PinDefaults stores in the NodeClass's status the defaults that it inherits from a system pool, so that later changes to that
// pool replace no nodes. It prefers defaults that match the running machines, which may exist after an upgrade or a restore.
func (b *Backend) PinDefaults(class backend.NodeClass, running []backend.Machine) {
	c := b.cluster.get()
	if !c.known {
		return
	}
	if b.inherited(class) == nil {
		b.pinnedDefaults.Store(class.GetUID(), inherit(specOf(class), c.value, running))
		b.revision.Add(1)
	}
	class.(*v1alpha1.AzureNodeClass).Status.Inherited = b.inherited(class).DeepCopy()
}

// inherit picks the system pool whose subnets the most running machines use. Ties go to the first pool by name.
func inherit(spec *v1alpha1.AzureNodeClassSpec, c catalog.Cluster, running []backend.Machine) *v1alpha1.InheritedSettings {
	// Collect only inherited subnets. Skip those that the spec sets, and those that AKS chose in a network that it manages.
	var subnets, podSubnets []string
	for _, m := range running {
		if spec.SubnetID == "" && c.Subnet != "" {
			subnets = append(subnets, m.Build.Subnet)
		}
		if spec.PodSubnetID == "" {
			podSubnets = append(podSubnets, m.Build.PodSubnet)
		}
	}
	s := slices.MaxFunc(c.SystemPools, func(a, b v1alpha1.InheritedSettings) int {
		return cmp.Compare(countID(subnets, a.SubnetID)+countID(podSubnets, a.PodSubnetID), countID(subnets, b.SubnetID)+countID(podSubnets, b.PodSubnetID))
	})
	s.SubnetID = usedOrCommonest(s.SubnetID, subnets)
	if used := usedOrCommonest(s.PodSubnetID, podSubnets); used != s.PodSubnetID {
		s.PodSubnetID, s.PodIPAllocationMode = used, c.PodIPModes[strings.ToLower(used)]
	}
	for _, id := range slices.Concat(subnets, podSubnets) {
		if countID(append([]string{s.SubnetID, s.PodSubnetID}, s.OtherSubnetIDs...), id) == 0 && id != "" {
			s.OtherSubnetIDs = append(s.OtherSubnetIDs, id)
		}
	}
	return &s
}

// countID counts how often a resource ID occurs in ids. It ignores case, as Azure does.
func countID(ids []string, id string) int {
	return lo.CountBy(ids, func(other string) bool { return strings.EqualFold(other, id) })
}

// usedOrCommonest returns id if used contains it or is empty. Otherwise it returns the most frequent entry in used.
func usedOrCommonest(id string, used []string) string {
	if len(used) == 0 || countID(used, id) > 0 {
		return id
	}
	return slices.MaxFunc(lo.Uniq(used), func(a, b string) int { return cmp.Compare(countID(used, a), countID(used, b)) })
}

// inheritedCheck fails if no system pool still has the settings that the NodeClass inherited.
func inheritedCheck(p catalog.Profile) backend.Check {
	var differences []string
	for i := range p.Cluster.SystemPools {
		pool := &p.Cluster.SystemPools[i]
		changes := p.ChangesTo(catalog.Resolve(p.AzureNodeClassSpec, p.Cluster.WithDefaults(pool), p.Mode))
		if len(changes) == 0 {
			return backend.Passed(v1alpha1.ConditionSystemPoolMatched)
		}
		differences = append(differences, fmt.Sprintf("system pool %s has %s", pool.SystemPool, strings.Join(changes, ", ")))
	}
	return check(v1alpha1.ConditionSystemPoolMatched, "SystemPoolChanged", strings.Join(differences, "; ")+
		"; nodes keep the settings in status.inherited, so set these fields in the spec if they should follow, which replaces them")
}
