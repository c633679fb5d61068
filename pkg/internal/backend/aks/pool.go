package aks

import (
	"cmp"
	"strconv"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// newPool is the body of the call that creates a machine.
func (b *Backend) newPool(p profile, s sku, req backend.Request) acs.AgentPool {
	tags := lo.Assign(b.Tags(req.Class), map[string]string{
		tagCluster:   b.clusterMark(),
		tagClaimUID:  string(req.Owner.UID),
		tagClaimName: req.Owner.Name,
		tagClassHash: req.ClassHash,
	})
	card := p.card(s)
	pool := &acs.ManagedClusterAgentPoolProfileProperties{
		Count:               new(int32(1)),
		EnableAutoScaling:   new(false),
		Mode:                new(acs.AgentPoolModeUser),
		Type:                new(acs.AgentPoolTypeVirtualMachineScaleSets),
		VMSize:              &s.name,
		OSType:              new(acs.OSTypeLinux),
		OSSKU:               lo.EmptyableToPtr(acs.OSSKU(p.osSKU())),
		NodeImageVersion:    lo.EmptyableToPtr(p.NodeImageVersion),
		OSDiskType:          lo.EmptyableToPtr(acs.OSDiskType(p.diskType())),
		OSDiskSizeGB:        new(p.diskGiB(s)),
		MaxPods:             &p.maxPods,
		VnetSubnetID:        lo.EmptyableToPtr(p.subnet),
		PodSubnetID:         lo.EmptyableToPtr(p.podSubnet),
		PodIPAllocationMode: lo.EmptyableToPtr(acs.PodIPAllocationMode(p.podIPMode)),
		NodeLabels:          poolLabels(req.Labels),
		NodeTaints:          poolTaints(req.Taints),
		Tags:                lo.MapValues(tags, func(value, _ string) *string { return &value }),
		KubeletConfig:       kubeletConfig(p.Kubelet),
		GpuProfile:          p.gpu.poolProfile(card),

		GpuInstanceProfile:     p.gpu.instanceProfile(card),
		EnableEncryptionAtHost: &p.security.encryptionAtHost,
		EnableFIPS:             &p.security.fips,
		SecurityProfile:        &acs.AgentPoolSecurityProfile{EnableSecureBoot: &p.security.secureBoot, EnableVTPM: &p.security.vTPM},
	}
	if !req.Offering.Anywhere {
		pool.AvailabilityZones = []*string{new(apiZone(req.Offering.Zone))}
	}
	if req.Offering.CapacityType == karpv1.CapacityTypeSpot {
		// The API server has checked the number.
		maxPrice, _ := strconv.ParseFloat(cmp.Or(p.SpotMaxPrice, "-1"), 32)
		pool.ScaleSetPriority = new(acs.ScaleSetPrioritySpot)
		pool.ScaleSetEvictionPolicy = new(acs.ScaleSetEvictionPolicyDelete)
		pool.SpotMaxPrice = new(float32(maxPrice))
	} else {
		// Spot pools can neither use a reservation nor surge.
		pool.CapacityReservationGroupID = lo.EmptyableToPtr(p.CapacityReservationGroupID)
		pool.UpgradeSettings = b.poolUpgradeSettings(p.UpgradeSettings)
	}
	return acs.AgentPool{Properties: pool}
}

func kubeletConfig(k *v1alpha1.Kubelet) *acs.KubeletConfig {
	if k == nil {
		return nil
	}
	config := &acs.KubeletConfig{
		CPUManagerPolicy:      lo.EmptyableToPtr(k.CPUManagerPolicy),
		CPUCfsQuota:           k.CPUCFSQuota,
		CPUCfsQuotaPeriod:     lo.EmptyableToPtr(k.CPUCFSQuotaPeriod),
		ImageGcHighThreshold:  k.ImageGCHighThresholdPercent,
		ImageGcLowThreshold:   k.ImageGCLowThresholdPercent,
		TopologyManagerPolicy: lo.EmptyableToPtr(k.TopologyManagerPolicy),
		FailSwapOn:            k.FailSwapOn,
		ContainerLogMaxSizeMB: k.ContainerLogMaxSizeMB,
		ContainerLogMaxFiles:  k.ContainerLogMaxFiles,
		PodMaxPids:            k.PodPidsLimit,
	}
	// One threshold alone may cross the default of the other, which then has to move with it.
	const defaultLow, defaultHigh, gap = 80, 85, 5
	switch low, high := config.ImageGcLowThreshold, config.ImageGcHighThreshold; {
	case low == nil && high != nil && *high <= defaultLow:
		config.ImageGcLowThreshold = new(max(*high-gap, 0))
	case high == nil && low != nil && *low >= defaultHigh:
		config.ImageGcHighThreshold = new(min(*low+gap, 100))
	}
	if len(k.AllowedUnsafeSysctls) > 0 {
		config.AllowedUnsafeSysctls = lo.ToSlicePtr(k.AllowedUnsafeSysctls)
	}
	return config
}
