// Package backendfake is an in-memory back end for tests. Its calls can fail, lag and hang. Of Joiner it may import only backend and pkg/apis.
package backendfake

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Op is a call to the platform.
type Op string

// The calls that can fail or hang.
const (
	Launch Op = "Launch"
	Get    Op = "Get"
	List   Op = "List"
	Delete Op = "Delete"
	Reboot Op = "Reboot"
)

// ErrOutage is a temporary error.
var ErrOutage = errors.New("the platform is down")

// Knobs say how the platform behaves. The zero value is a healthy one.
type Knobs struct {
	// ListLag is the age of what List shows.
	ListLag time.Duration
	// LoseLaunches makes Launch answer ErrOutage, and take effect after LaunchDelay all the same.
	LoseLaunches bool
	LaunchDelay  time.Duration
	// Group, if set, holds all new machines, and the platform chooses their IDs.
	Group backend.Group
	// Refuse may turn a launch down.
	Refuse         func(backend.Request) error
	DeletionFreeze string
	CanReboot      bool
	// Image is what new machines get. Machines with another one have drifted.
	Image    string
	DriftErr error
}

// Backend serves AzureNodeClasses. Its machines change state only when a test says so.
type Backend struct {
	clock clock.PassiveClock

	mu         sync.Mutex
	knobs      Knobs
	inspection backend.Inspection
	revision   uint64
	errs       map[Op]error
	hangs      map[Op]chan struct{}
	calls      map[Op]int
	requests   []backend.Request
	// changes is in order of time. Those in the future are launches that have yet to take effect.
	changes []change
}

type change struct {
	at      time.Time
	machine backend.Machine
	removed bool
}

var _ backend.Backend = (*Backend)(nil)

// New returns a platform with the given sizes and no machines.
func New(clk clock.PassiveClock, sizes ...backend.Size) *Backend {
	return &Backend{
		clock: clk, inspection: backend.Inspection{Location: "west", Sizes: sizes},
		errs: map[Op]error{}, hangs: map[Op]chan struct{}{}, calls: map[Op]int{},
	}
}

// Name implements backend.Backend.
func (b *Backend) Name() string { return "fake" }

// NewNodeClass implements backend.Backend.
func (b *Backend) NewNodeClass() backend.NodeClass { return &v1alpha1.AzureNodeClass{} }

// Start implements backend.Backend.
func (b *Backend) Start(context.Context) error { return nil }

// Revision implements backend.Catalog.
func (b *Backend) Revision() uint64 {
	defer b.lock()()
	return b.revision
}

// Inspect implements backend.Catalog.
func (b *Backend) Inspect(backend.NodeClass) backend.Inspection {
	defer b.lock()()
	return b.inspection
}

// Settings implements backend.Catalog.
func (b *Backend) Settings(class backend.NodeClass) any { return class.(*v1alpha1.AzureNodeClass).Spec }

// Drift implements backend.Catalog.
func (b *Backend) Drift(_ backend.NodeClass, m backend.Machine) (backend.Drift, error) {
	defer b.lock()()
	if b.knobs.DriftErr != nil || m.Build.Image == b.knobs.Image {
		return backend.Drift{}, b.knobs.DriftErr
	}
	return backend.Drift{Reason: "ImageDrifted", Detail: "image: " + m.Build.Image + " -> " + b.knobs.Image}, nil
}

// CheckLabel refuses ReservedLabel, unless its value is "allowed".
func (b *Backend) CheckLabel(key, value string) error {
	if key == ReservedLabel && value != "allowed" {
		return &backend.ConfigError{Cause: backend.Cause{Reason: "LabelReserved", Detail: key + " is the platform's"}}
	}
	return nil
}

// LaunchID implements backend.Machines.
func (b *Backend) LaunchID(claim backend.Owner) backend.MachineID {
	return backend.MachineID("m-" + claim.UID)
}

// MachineOf disregards case, as real platforms do.
func (b *Backend) MachineOf(providerID string) (backend.MachineID, bool) {
	id, ok := strings.CutPrefix(strings.ToLower(providerID), ProviderID(""))
	return backend.MachineID(id), ok
}

// Launch implements backend.Machines.
func (b *Backend) Launch(ctx context.Context, req backend.Request) (backend.Machine, error) {
	if err := b.call(ctx, Launch); err != nil {
		return backend.Machine{}, err
	}
	defer b.lock()()
	b.requests = append(b.requests, req)
	now, id := b.clock.Now(), b.LaunchID(req.Owner)
	if m, ok := b.find(id); ok {
		return m, nil
	}
	if b.knobs.Refuse != nil {
		if err := b.knobs.Refuse(req); err != nil {
			return backend.Machine{}, err
		}
	}
	m := backend.Machine{
		ID: id, Group: backend.Group(id), Owner: req.Owner, State: backend.Creating,
		Size: req.Size.Name, Zone: req.Offering.Zone, CapacityType: req.Offering.CapacityType,
		Build: backend.Build{ClassHash: req.ClassHash, Image: b.knobs.Image},
	}
	if b.knobs.Group != "" {
		m.ID, m.Group = backend.MachineID(fmt.Sprint(b.knobs.Group, "-", len(b.requests))), b.knobs.Group
	}
	// A repeated launch takes the place of one that is still to come.
	b.changes = slices.DeleteFunc(b.changes, func(c change) bool { return b.LaunchID(c.machine.Owner) == id && c.at.After(now) })
	if b.knobs.LoseLaunches {
		b.record(change{at: now.Add(b.knobs.LaunchDelay), machine: m})
		return backend.Machine{}, ErrOutage
	}
	b.record(change{at: now, machine: m})
	return m, nil
}

// Get reads before it hangs, so a late answer is a stale one.
func (b *Backend) Get(ctx context.Context, id backend.MachineID) (backend.Machine, error) {
	m, ok := b.Machine(id)
	if err := b.call(ctx, Get); err != nil {
		return backend.Machine{}, err
	}
	return m, lo.Ternary(ok, nil, backend.ErrNotFound)
}

// List reads before it hangs, as Get does.
func (b *Backend) List(ctx context.Context) (backend.Listing, error) {
	unlock := b.lock()
	listing := backend.Listing{DeletionFreeze: b.knobs.DeletionFreeze}
	for m := range maps.Values(b.at(b.clock.Now().Add(-b.knobs.ListLag))) {
		if m.State == backend.Lost {
			m.State = backend.Running
		}
		listing.Machines = append(listing.Machines, m)
	}
	unlock()
	if err := b.call(ctx, List); err != nil {
		return backend.Listing{}, err
	}
	return listing, nil
}

// Delete implements backend.Machines.
func (b *Backend) Delete(ctx context.Context, m backend.Machine) error {
	if err := b.call(ctx, Delete); err != nil {
		return err
	}
	return lo.Ternary(b.SetState(m.ID, backend.Deleting), nil, backend.ErrNotFound)
}

// EvictionNotice implements backend.Machines.
func (b *Backend) EvictionNotice(*corev1.Node) (time.Time, bool) { return time.Time{}, false }

// CanReboot implements backend.Machines.
func (b *Backend) CanReboot() bool {
	defer b.lock()()
	return b.knobs.CanReboot
}

// Reboot implements backend.Machines.
func (b *Backend) Reboot(ctx context.Context, _ backend.Machine, _ string) error {
	return b.call(ctx, Reboot)
}

func (b *Backend) call(ctx context.Context, op Op) error {
	unlock := b.lock()
	b.calls[op]++
	hang := b.hangs[op]
	unlock()
	if hang != nil {
		select {
		case <-hang:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer b.lock()()
	return b.errs[op]
}

func (b *Backend) lock() (unlock func()) {
	b.mu.Lock()
	return b.mu.Unlock
}

func (b *Backend) record(c change) {
	b.changes = append(b.changes, c)
	slices.SortStableFunc(b.changes, func(x, y change) int { return x.at.Compare(y.at) })
}

// find takes a machine's own ID or its launch ID.
func (b *Backend) find(id backend.MachineID) (backend.Machine, bool) {
	return lo.Find(lo.Values(b.at(b.clock.Now())), func(m backend.Machine) bool { return m.ID == id || b.LaunchID(m.Owner) == id })
}

func (b *Backend) at(t time.Time) map[backend.MachineID]backend.Machine {
	machines := map[backend.MachineID]backend.Machine{}
	for _, c := range b.changes {
		switch {
		case c.at.After(t):
		case c.removed:
			delete(machines, c.machine.ID)
		default:
			machines[c.machine.ID] = c.machine
		}
	}
	return machines
}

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
