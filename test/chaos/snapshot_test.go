package chaos

import (
	"slices"
	"testing"
)

func TestChangesAndTheirTally(t *testing.T) {
	after := calm()
	after.Machines[ordinary].State = failed
	after.Claims[ordinary].Drift = "ImageDrifted"
	after.Claims = append(after.Claims, Claim{Name: "gpu-1"})
	drop(&after.Nodes, ordinary)

	want := []string{
		"claim cpu-1: on aks-jb-1-vmss000000 initialized ImageDrifted",
		"claim gpu-1: made",
		"machine jb: of cpu-1 Failed",
		"node aks-jb-1-vmss000000: gone",
	}
	if got := Changes(calm(), after); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	tally := Tally{}
	tally.Observe(calm(), after)
	tally.Observe(after, after)
	if got, want := tally.String(), "claims: 1, claims drifted: 1, machines failed: 1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
