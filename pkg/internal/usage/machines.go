package usage

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/launch"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

// maxFailure keeps thousands of failed machines within the snapshot's budget.
const maxFailure = 200

// Fleet is one platform's machines. It is stored in the snapshot.
type Fleet struct {
	// Machines is sorted by name.
	Machines []Machine
	// Estimated means that the platform has never been listed, so that Machines is only what the claims suggest.
	Estimated bool `json:",omitempty"`
	// UserHold and PlatformHold say why no machine is deleted, if so.
	UserHold, PlatformHold string `json:",omitempty"`
}

// Machine is a machine that exists on a platform.
type Machine struct {
	Name  string        `json:",omitempty"`
	State backend.State `json:",omitempty"`
	// NodeClaim has the machine, or had it if it is an orphan.
	NodeClaim string `json:",omitempty"`
	Orphan    bool   `json:",omitempty"`
	// Foreign means that another controller made the orphan, so that Joiner will not delete it.
	Foreign bool `json:",omitempty"`
	// Spare means that the orphan is a second machine of its claim. It is taken to be like the first.
	Spare bool `json:",omitempty"`
	// Nodes is set only for a machine without a claim.
	Nodes []string `json:",omitempty"`
	// Failure is set if the platform calls the machine failed, or its launch was given up.
	Failure string `json:",omitempty"`

	NodePool, Size, CapacityType string `json:",omitempty"`
	// Price is for all of its running VMs, in US dollars an hour. It is zero if it is unknown.
	Price float64 `json:",omitempty"`
	// RunningVMs is nil for the usual one.
	RunningVMs *int `json:",omitempty"`
}

// VMs is the number of VMs that are billed for the machine.
func (m Machine) VMs() int { return lo.FromPtrOr(m.RunningVMs, 1) }

// Unserved is a NodeClaim, or a Node without one, that the controller does not look after, or may not remove. It is stored in the snapshot.
type Unserved struct {
	Machine
	Backend string
	// Billed means that it seems to have a machine which no Fleet has.
	Billed                  bool `json:",omitempty"`
	Reason, Message, Remedy string
}

// Billed returns the machines of the unserved that add to the cost.
func Billed(unserved []Unserved) []Machine {
	return lo.FilterMap(unserved, func(u Unserved, _ int) (Machine, bool) { return u.Machine, u.Billed })
}

// ReadFleet prices the machines that exist on a platform, whatever has become of their claims.
// It reads the cache and memory, and ignores the claims of other platforms.
func ReadFleet(ctx context.Context, c client.Reader, p *platform.Platform, claims []karpv1.NodeClaim) (Fleet, error) {
	fleet := Fleet{PlatformHold: p.Inventory.PlatformHold()}
	if hold := p.Inventory.Hold(ctx); hold != fleet.PlatformHold {
		fleet.UserHold = hold
	}
	claimOf := map[string]*karpv1.NodeClaim{}
	for i := range claims {
		if p.Serves(claims[i].Spec.NodeClassRef) {
			claimOf[p.MachineName(&claims[i])] = &claims[i]
		}
	}
	existing, err := p.Inventory.Machines()
	if fleet.Estimated = err != nil; fleet.Estimated {
		for name, claim := range claimOf {
			if m, launched := Estimate(claim); launched {
				m.Name = name
				fleet.Machines = append(fleet.Machines, m)
			}
		}
	}
	for _, found := range existing {
		// The platform has taken a lost machine away, and bills it no longer.
		if found.State == backend.Lost {
			continue
		}
		m, err := describe(ctx, c, p, found, claimOf[found.Name])
		if err != nil {
			return Fleet{}, err
		}
		spare := m
		m.RunningVMs = found.RunningVMs
		m.Price *= float64(m.VMs())
		fleet.Machines = append(fleet.Machines, m)
		if found.HasSpare {
			spare.Orphan, spare.Spare, spare.Nodes, spare.Failure = true, true, nil, ""
			fleet.Machines = append(fleet.Machines, spare)
		}
	}
	slices.SortStableFunc(fleet.Machines, func(a, b Machine) int { return cmp.Compare(a.Name, b.Name) })
	return fleet, nil
}

// describe prices one VM. It takes a nil claim for an orphan.
func describe(ctx context.Context, c client.Reader, p *platform.Platform, found backend.Machine, claim *karpv1.NodeClaim) (Machine, error) {
	m := Machine{Name: found.Name, State: found.State, Size: found.Size, CapacityType: found.CapacityType}
	if found.State == backend.Failed {
		m.Failure = "the platform reports that its last operation failed"
		if found.Failure != nil {
			m.Failure = found.Failure.Error()
		}
	}
	if claim != nil {
		m.NodeClaim, m.NodePool = claim.Name, claim.Labels[karpv1.NodePoolLabelKey]
		// The platform may be unable to say more than that the machine exists.
		m.Size, m.CapacityType = cmp.Or(m.Size, claim.Labels[corev1.LabelInstanceTypeStable]), cmp.Or(m.CapacityType, claim.Labels[karpv1.CapacityTypeLabelKey])
		if cause := launch.Failure(claim); cause != nil {
			m.Failure = cause.Reason + ": " + cause.Message
		}
		// The claim may still describe an offering that was tried before this one. KAITO's claims have no capacity type.
		if strings.EqualFold(claim.Labels[corev1.LabelInstanceTypeStable], m.Size) && cmp.Or(claim.Labels[karpv1.CapacityTypeLabelKey], m.CapacityType) == m.CapacityType {
			m.Price = price(claim)
		}
	} else {
		joined, err := p.Nodes(ctx, c, found.Owner)
		if err != nil {
			return Machine{}, err
		}
		m.NodeClaim, m.Orphan, m.Foreign = found.Owner.Name, true, found.Owner.UID == ""
		for _, node := range joined {
			m.Nodes, m.NodePool = append(m.Nodes, node.Name), cmp.Or(m.NodePool, node.Labels[karpv1.NodePoolLabelKey])
		}
		slices.Sort(m.Nodes)
	}
	if pricer, ok := p.Backend.(backend.Pricer); ok && m.Price == 0 {
		m.Price = pricer.Price(found)
	}
	m.Failure = lo.Ellipsis(m.Failure, maxFailure)
	return m, nil
}

// Estimate returns the machine that a claim describes, and whether it seems to have one. It is for when the platform cannot be asked.
func Estimate(claim *karpv1.NodeClaim) (Machine, bool) {
	m := Machine{
		NodeClaim: claim.Name, NodePool: claim.Labels[karpv1.NodePoolLabelKey],
		Size: claim.Labels[corev1.LabelInstanceTypeStable], CapacityType: claim.Labels[karpv1.CapacityTypeLabelKey], Price: price(claim),
	}
	return m, claim.Status.ProviderID != "" && m.Size != "" && claim.Annotations[v1alpha1.AnnotationLaunchFailure] == ""
}
