package aks

import (
	"strings"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

var _ backend.Pricer = (*Backend)(nil)

// Price implements backend.Pricer.
func (b *Backend) Price(m backend.Machine) float64 {
	prices, size := b.prices.get().value, strings.ToLower(m.Size)
	if m.CapacityType == karpv1.CapacityTypeSpot {
		return prices.Spot[size]
	}
	return prices.OnDemand[size]
}
