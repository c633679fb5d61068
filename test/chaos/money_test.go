package chaos

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

// buy adds a running machine with its claim and Ready Node, and returns the Node's name.
func (s *Snapshot) buy(pool, size string) string {
	name := fmt.Sprint("j", len(s.Machines), pool, s.At.Second())
	node := "aks-" + name + "-1-vmss000000"
	claim := fmt.Sprint(pool, "-", len(s.Machines))
	s.Machines = append(s.Machines, Machine{Name: name, Claim: claim, Size: size, State: succeeded, VMs: 1})
	s.Claims = append(s.Claims, Claim{Name: claim, Pool: pool, Node: node})
	s.Nodes = append(s.Nodes, Node{Name: node, Ready: true})
	return node
}

func TestLimits(t *testing.T) {
	three := []string{small, small, small}
	for name, tc := range map[string]struct {
		pool  string
		sizes []string
		// change applies to the first machine or claim.
		change func(*Snapshot)
		want   error
	}{
		"at the limit on nodes":     {pool: cappedPool, sizes: three[:2]},
		"a node too many":           {pool: cappedPool, sizes: three, want: ErrLimit},
		"at the limit on resources": {pool: rationedPool, sizes: []string{smallGPU, largeGPU}},
		"too many GPUs":             {pool: rationedPool, sizes: []string{smallGPU, smallGPU, smallGPU}, want: ErrLimit},
		"too many CPUs":             {pool: rationedPool, sizes: []string{largeGPU, largeGPU}, want: ErrLimit},
		"no limit":                  {pool: anchorPool, sizes: three},
		"one boots":                 {cappedPool, three, func(s *Snapshot) { s.Machines[0].State = "Creating" }, ErrLimit},
		"one drains":                {cappedPool, three, func(s *Snapshot) { s.Claims[0].Deleting = true }, ErrLimit},
		"one failed, and runs":      {cappedPool, three, func(s *Snapshot) { s.Machines[0].State = failed }, ErrLimit},
		"one got no VM":             {cappedPool, three, func(s *Snapshot) { s.Machines[0].VMs = 0 }, nil},
		"one is being deleted":      {cappedPool, three, func(s *Snapshot) { s.Machines[0].State = deleting }, nil},
		"one has lost its claim":    {cappedPool, three, func(s *Snapshot) { drop(&s.Claims, 0) }, nil},
		"AKS adds a surge":          {cappedPool, three[:2], func(s *Snapshot) { s.Machines[0].VMs = 2 }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var s Snapshot
			for _, size := range tc.sizes {
				s.buy(tc.pool, size)
			}
			if tc.change != nil {
				tc.change(&s)
			}
			breaks(t, new(Checker).Check(s), tc.want)
		})
	}
}

func TestFruitlessLaunches(t *testing.T) {
	// A life is what happens to one launched machine in each second. Each machine is gone before the next launches.
	type life func(s *Snapshot, node string, second int)
	runs := func(seconds int, recreated bool) life {
		return func(s *Snapshot, node string, second int) {
			pod := Pod{Name: "pod", Workload: evicted, Node: node, Running: second < seconds}
			if recreated {
				pod.Name = fmt.Sprint("pod-", second/2)
			}
			s.Pods = []Pod{pod}
		}
	}
	var empty life = func(*Snapshot, string, int) {}
	var neverUp life = func(s *Snapshot, _ string, _ int) { s.Nodes = nil }
	var c Checker
	var newImage life = func(_ *Snapshot, _ string, second int) {
		if second == 0 {
			c.AllowRetry()
		}
	}
	var noClaim life = func(s *Snapshot, _ string, _ int) { s.Claims = nil }
	for name, tc := range map[string]struct {
		workload string
		lives    []life
		want     error
	}{
		"three":                            {evicted, []life{empty, empty, empty}, nil},
		"four":                             {evicted, []life{empty, empty, empty, empty}, ErrFruitless},
		"four whose claims are gone":       {evicted, []life{noClaim, noClaim, noClaim, noClaim}, ErrFruitless},
		"one never came up":                {evicted, []life{empty, neverUp, empty, empty}, nil},
		"one served the pod":               {evicted, []life{empty, runs(12, false), empty, empty}, nil},
		"one displaced the pod":            {evicted, []life{empty, runs(2, false), empty, empty}, ErrFruitless},
		"one displaced it again and again": {evicted, []life{empty, runs(14, true), empty, empty}, ErrFruitless},
		"one for an impossible pod":        {badSelector, []life{empty}, ErrFruitless},
		"four, and a new image":            {evicted, []life{empty, empty, empty, newImage}, nil},
		"five, and a new image":            {evicted, []life{empty, empty, empty, newImage, empty}, ErrFruitless},
		"an ordinary pool":                 {"gpu", []life{empty, empty, empty, empty}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c = Checker{}
			var errs []error
			for i, life := range tc.lives {
				for second := range 15 {
					s := Snapshot{At: time.Unix(int64(i), 0)}
					node := s.buy(tc.workload, small)
					s.At = time.Unix(int64(100*i+second), 0)
					life(&s, node, second)
					errs = append(errs, c.Check(s))
				}
			}
			breaks(t, errors.Join(errs...), tc.want)
		})
	}
}

func TestCost(t *testing.T) {
	const both = 0.096 + 0.526
	for name, tc := range map[string]struct {
		// change applies to the machine with the GPU.
		change func(*Machine)
		shown  float64
		want   error
	}{
		"right":                        {func(*Machine) {}, both, nil},
		"a cent too much":              {func(*Machine) {}, both + 0.01, ErrWrongCost},
		"an orphan is left out":        {func(m *Machine) { m.Claim = "gone" }, 0.096, ErrWrongCost},
		"a failed one is left out":     {func(m *Machine) { m.State = failed }, 0.096, ErrWrongCost},
		"one without a VM is counted":  {func(m *Machine) { m.VMs = 0 }, both, ErrWrongCost},
		"spot":                         {func(m *Machine) { m.Spot = true }, 0.096 + 0.1578, nil},
		"a foreign one is counted":     {func(m *Machine) { m.Name = foreignMark }, both, ErrWrongCost},
		"gpu-provisioner's is counted": {func(m *Machine) { m.Name = kaitoPrefix + foreignMark }, both, nil},
		"one boots":                    {func(m *Machine) { m.State = "Creating" }, both, errNotQuiet},
	} {
		t.Run(name, func(t *testing.T) {
			var s Snapshot
			s.buy("cpu", small)
			s.buy("gpu", smallGPU)
			tc.change(&s.Machines[1])
			if err := CheckCost(s, s, map[string]float64{"status": tc.shown}); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
			if err := CheckCost(Snapshot{}, s, map[string]float64{"status": tc.shown}); !errors.Is(err, errNotQuiet) {
				t.Errorf("after a change: got %v", err)
			}
		})
	}
}
