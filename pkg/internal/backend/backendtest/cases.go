package backendtest

import (
	"errors"
	"sync"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

func catalogue(s *suite) {
	for _, size := range s.sizes {
		if size.Name == "" || size.Arch == "" || size.Capacity.Cpu().IsZero() || size.Capacity.Memory().IsZero() ||
			size.Capacity.Pods().IsZero() || len(size.Offerings) == 0 {
			s.Errorf("incomplete size: %+v", size)
		}
	}
	if s.backend.Revision() == 0 {
		s.Error("the catalogue arrived without a new revision")
	}
	if name, ok := s.backend.MachineOf("elsewhere:///machines/one"); ok {
		s.Errorf("another platform's provider ID was taken for machine %q", name)
	}
}

func lifeOfAMachine(s *suite) {
	s.wantOnly()
	req := s.request(claimA, 0)
	m := s.launch(req)
	s.wantMachine(m, req)
	s.wantOnly(m.ID)

	s.Finish()
	for _, got := range append(s.list(), s.get(m.ID), s.get(s.backend.LaunchID(req.Owner))) {
		s.wantMachine(got, req)
		if got.State != backend.Running || got.ID != m.ID || got.Group == "" {
			s.Errorf("machine %q of group %q is %s, want %q running in a group", got.ID, got.Group, got.State, m.ID)
		}
		if drift, _ := s.backend.Drift(s.Class, got); drift != (backend.Drift{}) {
			s.Errorf("a new machine has drifted: %+v", drift)
		}
	}

	s.remove(m)
	s.remove(m)
	s.Finish()
	s.wantOnly()
	_, err := s.backend.Get(s.Context(), m.ID)
	s.wantError("Get", err, backend.ErrNotFound)
}

func repeatedLaunch(s *suite) {
	first := s.request(claimA, 0)
	m := s.launch(first)
	for range 2 {
		s.wantMachine(s.launch(first), first)
		s.wantMachine(s.launch(s.request(claimA, 1)), first)
		s.Finish()
	}
	s.wantOnly(m.ID)
}

func concurrentLaunches(s *suite) {
	machines, errs := make([]backend.Machine, 6), make([]error, 6)
	var launches sync.WaitGroup
	for i := range machines {
		launches.Go(func() { machines[i], errs[i] = s.backend.Launch(s.Context(), s.request(claimA, i%2)) })
	}
	launches.Wait()
	if err := errors.Join(errs...); err != nil {
		s.Fatalf("Launch: %v", err)
	}
	s.Finish()
	winner := s.request(claimA, lo.Ternary(s.get(machines[0].ID).Size == s.sizes[0].Name, 0, 1))
	for _, m := range machines {
		s.wantMachine(m, winner)
	}
	s.wantOnly(machines[0].ID)
}

func launchAfterRestart(s *suite) {
	first := s.request(claimA, 0)
	m := s.launch(first)
	for range 2 {
		s.restart()
		s.wantMachine(s.launch(s.request(claimA, 1)), first)
		s.Finish()
	}
	s.wantOnly(m.ID)
}

func claimsOfOneName(s *suite) {
	a, b := s.launch(s.request(claimA, 0)), s.launch(s.request(claimB, 0))
	s.Finish()
	s.wantOnly(a.ID, b.ID)
	s.remove(a)
	s.Finish()
	s.wantOnly(b.ID)
}

func deleteDuringLaunch(s *suite) {
	s.remove(s.launch(s.request(claimA, 0)))
	s.Finish()
	s.wantOnly()
}

func absentMachine(s *suite) {
	m := backend.Machine{ID: s.backend.LaunchID(backend.Owner{UID: claimA}), Owner: backend.Owner{UID: claimA}}
	_, err := s.backend.Get(s.Context(), m.ID)
	s.wantError("Get", err, backend.ErrNotFound)
	s.wantError("Delete", s.backend.Delete(s.Context(), m), backend.ErrNotFound)
}

func noCapacity(s *suite) {
	req := s.request(claimA, 0)
	s.Exhaust(req.Size.Name)
	m, err := s.backend.Launch(s.Context(), req)
	if err == nil {
		s.Finish()
		if m = s.get(m.ID); m.State != backend.Failed {
			s.Fatalf("state = %s, want Failed", m.State)
		}
		err = m.Failure
		s.wantOnly(m.ID)
		s.remove(m)
		s.Finish()
	}
	shortage, ok := errors.AsType[*backend.CapacityError](err)
	if !ok || shortage.Reason == "" || shortage.Error() == "" {
		s.Fatalf("the failure is %#v, want a CapacityError with a reason and a message", err)
	}
	if !shortage.Scope.Covers(req.Size.Name, &req.Offering) {
		s.Errorf("scope %+v leaves the failed offering open", shortage.Scope)
	}
	s.wantOnly()
}

// A claim whose own machine took the last room must not be told that there is none.
func existingMachineWithoutCapacity(s *suite) {
	req := s.request(claimA, 0)
	s.launch(req)
	s.Finish()
	s.Exhaust(req.Size.Name)
	s.restart()
	s.wantMachine(s.launch(req), req)
}

func brokenReads(s *suite) {
	a, b := s.launch(s.request(claimA, 0)), s.launch(s.request(claimB, 0))
	s.Finish()
	s.wantOnly(a.ID, b.ID)

	mend := s.BreakReads()
	listing, err := s.backend.List(s.Context())
	unknown := lo.CountBy(listing.Machines, func(m backend.Machine) bool { return m.State == backend.Unknown && m.Failure != nil })
	if err == nil && unknown != 2 || errors.Is(err, backend.ErrNotFound) {
		s.Errorf("List = %+v, %v; want a temporary error, or both machines as Unknown with the cause", listing.Machines, err)
	}
	for _, id := range []backend.MachineID{a.ID, b.ID} {
		if _, err := s.backend.Get(s.Context(), id); errors.Is(err, backend.ErrNotFound) || errors.Is(err, backend.ErrForeign) {
			s.Errorf("Get = %v, want the machine or a temporary error", err)
		}
	}
	mend()
	s.wantOnly(a.ID, b.ID)
}

func foreignMachine(s *suite) {
	req := s.request(claimA, 0)
	m := backend.Machine{ID: s.backend.LaunchID(backend.Owner{UID: claimA}), Owner: req.Owner, State: backend.Running}
	s.AddForeign(string(m.ID))

	if listed := s.list(); len(listed) > 0 {
		s.Errorf("List = %+v, want none", listed)
	}
	_, err := s.backend.Get(s.Context(), m.ID)
	s.wantError("Get", err, backend.ErrForeign)
	_, err = s.backend.Launch(s.Context(), req)
	s.wantError("Launch", err, backend.ErrForeign)
	if tagger, ok := s.backend.(backend.Tagger); ok {
		s.wantError("Retag", tagger.Retag(s.Context(), m, map[string]string{"team": "ml"}, nil), backend.ErrForeign)
	}
	s.wantError("Delete", s.backend.Delete(s.Context(), m), backend.ErrForeign)
	s.Finish()
	s.wantOnPlatform(m.ID)
}
