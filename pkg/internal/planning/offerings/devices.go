package offerings

import (
	"unique"

	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// dynamicResources describes a size's devices, for core to plan with until the node publishes its own.
func dynamicResources(s *backend.Size) cloudprovider.DynamicResources {
	if len(s.Devices) == 0 {
		return cloudprovider.DynamicResources{}
	}
	// Core treats devices with the same DRA pool and name as one device, so each size gets a DRA pool of its own.
	pool := unique.Make(s.Name)
	template := &cloudprovider.ResourceSliceTemplate{Driver: unique.Make(s.GPU.Driver()), Pool: cloudprovider.ResourcePool{Name: pool}}
	resources := cloudprovider.DynamicResources{ResourceSliceTemplates: []*cloudprovider.ResourceSliceTemplate{template}}
	bindings := map[[2]string]*cloudprovider.AttributeBinding{}
	for _, d := range s.Devices {
		id := cloudprovider.DeviceID{Driver: template.Driver, Pool: pool, Device: unique.Make(d.Name)}
		template.Devices = append(template.Devices, cloudprovider.Device{Name: id.Device, Attributes: d.Attributes, Capacity: d.Capacity})
		for attribute, group := range d.Groups {
			key := [2]string{string(attribute), group}
			if bindings[key] == nil {
				bindings[key] = &cloudprovider.AttributeBinding{Attribute: resourcev1.QualifiedName(s.GPU.Driver()) + "/" + attribute}
				resources.AttributeBindings = append(resources.AttributeBindings, bindings[key])
			}
			bindings[key].Devices = append(bindings[key].Devices, id)
		}
	}
	return resources
}
