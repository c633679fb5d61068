package backendfake

import "github.com/joiner-dev/joiner/pkg/internal/backend"

// Price implements backend.Pricer.
func (b *Backend) Price(m backend.Machine) float64 {
	for _, size := range b.Inspect(nil).Sizes {
		for _, o := range size.Offerings {
			if size.Name == m.Size && o.Zone == m.Zone && o.CapacityType == m.CapacityType {
				return o.Price
			}
		}
	}
	return 0
}
