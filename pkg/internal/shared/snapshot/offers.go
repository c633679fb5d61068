package snapshot

import (
	"fmt"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// Offer is an offering as one consumer sees it, with the figures that its closure has only in words.
type Offer struct {
	offerings.Offer
	// Quotas are those with a known limit that a launch draws on.
	Quotas []Quota
	// Short is the one among them that closes the offering, if that is the cause.
	Short *Quota
	// Until is when the block ends that closes the offering, if that is the cause.
	Until time.Time
}

// Quota is a limit of the platform's, or a host's room. It appears in the plug-in's JSON.
type Quota struct {
	Name  string `json:"name"`
	Used  int64  `json:"used"`
	Limit int64  `json:"limit"`
	// Needed is what one machine takes.
	Needed int64  `json:"needed"`
	Reason string `json:"-"`
	Remedy string `json:"-"`
}

// Room is how many more machines the quota allows.
func (q Quota) Room() int64 { return max(q.Limit-q.Used, 0) / q.Needed }

func (q Quota) String() string { return fmt.Sprintf("%d of %d %s in use", q.Used, q.Limit, q.Name) }

// Offers returns the offerings that meet the consumer's requirements, whatever its requests.
func (c Class) Offers(consumer offerings.Requester) []Offer {
	var offers []Offer
	for _, offer := range c.Types.Offers(c.Object, consumer) {
		o := Offer{Offer: offer}
		for _, d := range offer.Offering.Draws {
			q, known := c.Inspection.Quotas[d.Quota]
			if !known || d.Amount <= 0 {
				continue
			}
			quota := Quota{Name: q.Name, Used: q.Used, Limit: q.Limit, Needed: d.Amount, Reason: q.Reason, Remedy: q.Remedy}
			o.Quotas = append(o.Quotas, quota)
			if o.Short == nil && quota.Room() == 0 && o.Closed != nil && o.Closed.Reason == q.Reason {
				o.Short = &quota
			}
		}
		if o.Closed != nil {
			o.Until = o.Closed.Until
		}
		offers = append(offers, o)
	}
	return offers
}
