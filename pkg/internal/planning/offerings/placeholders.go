package offerings

import (
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Placeholders returns instance types that cover the running machines, and offer nothing to launch.
func Placeholders(running []backend.Machine) []*cloudprovider.InstanceType {
	var instanceTypes []*cloudprovider.InstanceType
	for _, m := range running {
		instanceTypes = withPlaceholder(instanceTypes, m)
	}
	return instanceTypes
}
