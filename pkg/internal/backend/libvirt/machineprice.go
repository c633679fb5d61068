package libvirt

import (
	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

var _ backend.Pricer = (*Backend)(nil)

// Price implements backend.Pricer. The domain records its shape, so one whose class is gone has the default prices.
func (b *Backend) Price(m backend.Machine) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	h := b.hostOf(m.ID)
	if h == nil {
		return 0
	}
	g, exists := h.guest(m.ID)
	if !exists {
		return 0
	}
	var prices *v1alpha1.LibvirtPrice
	if class := b.classes[g.ownership.Class]; class != nil {
		prices = class.Spec.Price
	}
	return g.ownership.Shape.price(prices)
}
