package chaos

import (
	"slices"
	"strings"
)

// The targets: words in a command that stand for something that exists when its turn comes.
// Only silentNode is ever an anchor, and none is foreign, a troublemaker's or the orphan.
const (
	anyNode      = "{node}"
	spotNode     = "{spot-node}"
	gpuNode      = "{gpu-node}"
	silentNode   = "{silent-node}"
	anyClaim     = "{claim}"
	youngClaim   = "{young-claim}"
	deletedClaim = "{deleted-claim}"
	anyMachine   = "{machine}"
)

// Aim fills in a step's target, and returns it too. It is not ok if there is no candidate.
func Aim(step Step, s Snapshot) (command, target string, ok bool) {
	for word, names := range s.candidates() {
		if !strings.Contains(step.Command, word) {
			continue
		}
		if len(names) == 0 {
			return step.Command, "", false
		}
		slices.Sort(names)
		target = names[step.Pick%len(names)]
		return strings.Replace(step.Command, word, target, 1), target, true
	}
	return step.Command, "", true
}

func (s Snapshot) candidates() map[string][]string {
	found := map[string][]string{anyNode: nil, spotNode: nil, gpuNode: nil, silentNode: nil, anyClaim: nil, youngClaim: nil, deletedClaim: nil, anyMachine: nil}
	add := func(word string, fits bool, name string) {
		if fits && name != "" {
			found[word] = append(found[word], name)
		}
	}
	for _, c := range s.Claims {
		if c.anchor() {
			add(silentNode, c.Pool == silentPool, c.Node)
			continue
		}
		if isTroublemaker(c.Pool) || c.Pool == orphanPool {
			continue
		}
		add(gpuNode, c.Initialized && slices.Contains([]string{"gpu", rationedPool, kaitoPool}, c.Pool), c.Node)
		add(anyNode, !c.Deleting, c.Node)
		add(spotNode, c.Spot, c.Node)
		add(anyClaim, !c.Deleting, c.Name)
		add(youngClaim, !c.Deleting && !c.Initialized, c.Name)
		add(deletedClaim, c.Deleting, c.Name)
		for _, m := range s.Machines {
			add(anyMachine, m.Claim == c.Name && !m.foreign() && m.State != deleting, m.Name)
		}
	}
	return found
}
