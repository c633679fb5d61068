package offerings

import "github.com/joiner-dev/joiner/pkg/internal/backend"

// Batch tries out several launches together, and reserves nothing. Core judges
// each claim of a batch alone, and would make claims for which there is no room.
type Batch struct {
	provider *Provider
	// plannedUse is by quota, and sizes by NodePool and then size.
	plannedUse map[string]int64
	sizes      map[string]map[string]int64
}

// NewBatch returns an empty batch.
func (p *Provider) NewBatch() *Batch {
	return &Batch{provider: p, plannedUse: map[string]int64{}, sizes: map[string]map[string]int64{}}
}

// Add takes a requester into the batch, or returns the error that Choose would give once the others have launched.
func (b *Batch) Add(class backend.NodeClass, req Requester) error {
	p := b.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.filter(class, req)
	if f.plannedUse = b.plannedUse; f.limit != nil {
		for size, n := range b.sizes[req.pool] {
			f.limit.add(size, n)
		}
	}
	choice, err := f.choose()
	if err != nil {
		return err
	}
	for _, d := range choice.Offering.Draws {
		b.plannedUse[d.Quota] += d.Amount
	}
	if b.sizes[req.pool] == nil {
		b.sizes[req.pool] = map[string]int64{}
	}
	b.sizes[req.pool][choice.Size.Name]++
	return nil
}
