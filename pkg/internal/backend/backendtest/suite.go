package backendtest

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// suite is one case, with its platform and the running back end.
type suite struct {
	*testing.T
	Fixture

	backend backend.Backend
	sizes   []backend.Size
	stop    func()
}

// restart replaces the back end, and returns once the new one has its catalogue.
func (s *suite) restart() {
	s.Helper()
	if s.stop != nil {
		s.stop()
	}
	b := s.New()
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := b.Start(ctx); err != nil {
			s.Errorf("Start: %v", err)
		}
	})
	s.backend, s.stop = b, func() { cancel(); running.Wait() }
	s.Cleanup(s.stop)

	if err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		s.sizes = lo.Filter(b.Inspect(s.Class).Sizes, func(size backend.Size, _ int) bool { return size.Unusable == "" })
		return len(s.sizes) >= 2, nil
	}); err != nil {
		s.Fatalf("no two usable sizes; the checks are %+v", b.Inspect(s.Class).Checks)
	}
}

// request asks for the first offering of the nth usable size.
func (s *suite) request(claim types.UID, n int) backend.Request {
	return backend.Request{
		Owner: backend.Owner{UID: claim, Name: "claim"}, Class: s.Class, ClassHash: "hash",
		Size: s.sizes[n], Offering: s.sizes[n].Offerings[0],
	}
}

func (s *suite) launch(req backend.Request) backend.Machine {
	s.Helper()
	m, err := s.backend.Launch(s.Context(), req)
	if err != nil {
		s.Fatalf("Launch: %v", err)
	}
	return m
}

func (s *suite) get(id backend.MachineID) backend.Machine {
	s.Helper()
	m, err := s.backend.Get(s.Context(), id)
	if err != nil {
		s.Fatalf("Get: %v", err)
	}
	return m
}

func (s *suite) list() []backend.Machine {
	s.Helper()
	listing, err := s.backend.List(s.Context())
	if err != nil || listing.DeletionFreeze != "" {
		s.Fatalf("List: deletion freeze %q, error %v", listing.DeletionFreeze, err)
	}
	return listing.Machines
}

// remove allows for a platform that deletes at once.
func (s *suite) remove(m backend.Machine) {
	s.Helper()
	if err := s.backend.Delete(s.Context(), m); err != nil && !errors.Is(err, backend.ErrNotFound) {
		s.Fatalf("Delete: %v", err)
	}
}

// wantMachine checks that m is what the request asked for.
func (s *suite) wantMachine(m backend.Machine, req backend.Request) {
	s.Helper()
	want := backend.Machine{
		Owner: req.Owner, Build: backend.Build{ClassHash: req.ClassHash},
		Size: req.Size.Name, Zone: req.Offering.Zone, CapacityType: req.Offering.CapacityType,
	}
	got := backend.Machine{
		Owner: m.Owner, Build: backend.Build{ClassHash: m.Build.ClassHash},
		Size: m.Size, Zone: m.Zone, CapacityType: m.CapacityType, Failure: m.Failure,
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateErrors()); diff != "" {
		s.Errorf("machine (-want +got):\n%s", diff)
	}
}

// wantOnly checks that the back end lists these machines, and that the platform has no others.
func (s *suite) wantOnly(ids ...backend.MachineID) {
	s.Helper()
	s.wantOnPlatform(ids...)
	s.wantIDs("listed", lo.Map(s.list(), func(m backend.Machine, _ int) backend.MachineID { return m.ID }), ids)
}

func (s *suite) wantOnPlatform(ids ...backend.MachineID) {
	s.Helper()
	s.wantIDs("on the platform", lo.Map(s.Names(), func(name string, _ int) backend.MachineID { return backend.MachineID(name) }), ids)
}

func (s *suite) wantIDs(where string, got, want []backend.MachineID) {
	s.Helper()
	if !lo.ElementsMatch(got, want) {
		s.Errorf("the machines %s are %q, want %q", where, got, want)
	}
}

func (s *suite) wantError(call string, got, want error) {
	s.Helper()
	if !errors.Is(got, want) {
		s.Errorf("%s = %v, want %v", call, got, want)
	}
}
