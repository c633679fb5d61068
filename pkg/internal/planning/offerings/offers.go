package offerings

import "github.com/joiner-dev/joiner/pkg/internal/backend"

// Offer is an offering that meets a consumer's requirements.
type Offer struct {
	Choice
	// Closed says why it cannot be launched. It is nil if it can.
	Closed *backend.Cause
}

// Offers returns all that Choose looks at for the consumer, whatever its requests, in the catalogue's order.
func (p *Provider) Offers(class backend.NodeClass, c Requester) []Offer {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expireBlocks()
	t := p.table(class)
	g := p.offeringFilter(t, class, c)
	if t.lacksLabel(c) != nil {
		return nil
	}
	var offers []Offer
	for _, m := range t.matching(c.Requirements) {
		offers = append(offers, Offer{m.choice(m.offering), g.closed(m.row, m.offering)})
	}
	return offers
}
