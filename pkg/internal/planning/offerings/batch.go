package offerings

import "github.com/joiner-dev/joiner/pkg/internal/backend"

// Batch tries out several launches together, and reserves nothing. Core judges
// each claim of a batch alone, and would make claims for which there is no room.
type Batch struct {
	provider *Provider
	// drawn is by quota, and sizes by NodePool and then size.
	drawn map[string]int64
	sizes map[string]map[string]int64
}

// NewBatch returns an empty batch.
func (p *Provider) NewBatch() *Batch {
	return &Batch{provider: p, drawn: map[string]int64{}, sizes: map[string]map[string]int64{}}
}

// Add takes a consumer into the batch, or returns what Choose would once the others have launched.
func (b *Batch) Add(class backend.NodeClass, c Requester) error {
	p := b.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.filter(class, c)
	if g.drawn = b.drawn; g.limit != nil {
		for size, n := range b.sizes[c.pool] {
			g.limit.add(size, n)
		}
	}
	choice, err := g.choose()
	if err != nil {
		return err
	}
	for _, d := range choice.Offering.Draws {
		b.drawn[d.Quota] += d.Amount
	}
	if b.sizes[c.pool] == nil {
		b.sizes[c.pool] = map[string]int64{}
	}
	b.sizes[c.pool][choice.Size.Name]++
	return nil
}
