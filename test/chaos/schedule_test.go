package chaos

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

func TestASeedDecidesItsSchedule(t *testing.T) {
	for seed := range uint64(50) {
		steps := Schedule(seed, 2)
		if !slices.Equal(steps, Schedule(seed, 2)) {
			t.Errorf("seed %d has two schedules", seed)
		}
		if slices.Equal(steps, Schedule(seed+1, 2)) {
			t.Errorf("seeds %d and %d have one schedule", seed, seed+1)
		}
		if !slices.Equal(steps, Schedule(seed, 3)[:len(steps)]) {
			t.Errorf("seed %d: a longer storm begins otherwise", seed)
		}
		if last := steps[len(steps)-1].Command; last != "fault clear" {
			t.Errorf("seed %d ends with %q", seed, last)
		}
	}
}

// When a fault is added to the emulator, this test fails until moves.go has a card for it.
func TestAFullStormHasEveryFault(t *testing.T) {
	help, err := h.Run(h.Binary(t, "joiner-sandbox"), "fault", "--help")
	if err != nil {
		t.Fatal(err)
	}
	want := []string{kill, stop, start, standby, restartAPI}
	// The help prints each fault's name on one line, and its effect on the next with a deeper indent.
	for _, match := range regexp.MustCompile(`(?m)^  ([a-z-]+).*\n      \S`).FindAllStringSubmatch(help, -1) {
		want = append(want, "fault "+match[1])
	}
	if !slices.Contains(want, "fault quota") {
		t.Fatalf("found no faults in:\n%s", help)
	}
	for seed := range uint64(50) {
		tally := Tally{}
		for _, step := range Schedule(seed, FullRounds) {
			tally.Play(step)
		}
		for _, kind := range want {
			if tally[kind] == 0 {
				t.Fatalf("seed %d has no %q", seed, kind)
			}
		}
	}
}

func TestAim(t *testing.T) {
	s := calm()
	s.Claims = append(s.Claims,
		Claim{Name: "silent-1", Pool: silentPool, Node: "quiet", Initialized: true},
		Claim{Name: "spot-1", Pool: "spot", Node: "cheap", Spot: true},
		Claim{Name: "evicted-1", Pool: evicted, Node: "tainted"},
		Claim{Name: "gpu-1", Pool: "gpu", Deleting: true})
	for word, want := range map[string]string{
		anyNode: "aks-jb-1-vmss000000 cheap", spotNode: "cheap", silentNode: "quiet",
		anyClaim: "cpu-1 spot-1", youngClaim: "spot-1", deletedClaim: "gpu-1", anyMachine: "jb",
	} {
		hit := map[string]bool{}
		for pick := range 10 {
			command, target, ok := Aim(Step{Command: "hit " + word, Pick: pick}, s)
			if !ok || command != "hit "+target {
				t.Errorf("%s: got %q, %q, %t", word, command, target, ok)
			}
			hit[target] = true
		}
		if got := strings.Join(slices.Sorted(maps.Keys(hit)), " "); got != want {
			t.Errorf("%s hits %s, want %s", word, got, want)
		}
		if _, target, ok := Aim(Step{Command: "hit " + word}, Snapshot{}); ok {
			t.Errorf("%s hits %q in an empty cluster", word, target)
		}
	}
}
