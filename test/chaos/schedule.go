// Package chaos puts Joiner through a random storm on the sandbox, and checks the design's rules from outside.
// Run it with "make chaos". The schedule and the checks are pure; the driver is in the tests.
package chaos

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Round is how long faults pile up before all of them clear. It outlasts the timers of the sandbox's --fast.
const Round = 24 * time.Second

// longBlackout outlasts an idle poll, and then the garbage collector's grace and two of its passes, under --fast.
const longBlackout = 30 * time.Second

// FullRounds is how many rounds draw every kind of move.
const FullRounds = 6

// The names that the schedule shares with the driver.
const (
	// anchorPool has a node with an ordinary pod, and no veto.
	anchorPool = "anchor"
	// silentPool has an empty node that is not Ready, and that repair must leave alone. A Ready node is proof of its
	// machine, so only this one depends on how Joiner reads the platform.
	silentPool = "silent"
	staticPool = "static"
	// burstPool and its Deployment make the churn that shows a leak in the controller's process.
	burstPool = "burst"
	burstSize = 12
	// cappedPool has a limit on nodes and rationedPool on resources. Each has a Deployment of its name, and room for cappedNodes of its pods.
	cappedPool, rationedPool = "capped", "rationed"
	cappedNodes              = 2
	// orphanPool has the machine that loses its claim after the storm.
	orphanPool = "orphan"
	kaitoPool  = "kaito"
	// kaitoPrefix starts the names of KAITO's claims and pools.
	kaitoPrefix = "ws"
	// foreignMark is in the name of all that someone else makes, the neighbours aside.
	foreignMark = "foreign"
)

const silence = "fault condition node=" + silentNode + " type=Ready status=False"

// neighbours are machines of another cluster's Joiner, whose names are the hashes of their claims' UIDs.
// Only the cluster in the mark tells them from this one's. The second is in the shared pool.
var neighbours = [2]struct{ name, claimUID string }{
	{"jves2o7wd4fm", "0d9e8f7a-0000-4000-8000-000000000001"},
	{"j4axnzr3d6b6", "0d9e8f7a-0000-4000-8000-000000000002"},
}

// workloads has the most replicas of each Deployment that the storm scales.
var workloads = []struct {
	name string
	most int
}{{"web", 5}, {"packed", 9}, {"spot", 3}, {"gpu", 3}, {"training", 2}, {cappedPool, 6}, {rationedPool, 4}, {"chat", 2}}

// Step is one command, for joiner-sandbox unless it begins with kubectl.
type Step struct {
	// At is the time since the storm began, less what it took to start programs.
	At time.Duration
	// Command may hold one of the targets.
	Command string
	// Pick chooses among the target's candidates.
	Pick int
	// Drift is a reason for which nodes may rightly be marked as drifted from now on.
	Drift string
}

// move is what one draw brings about.
type move struct {
	// commands follow one another at once.
	commands []string
	// later follows within the round, and undo at its end, where "fault clear" would not do.
	later, undo string
	drift       string
}

func just(commands ...string) move { return move{commands: commands} }

// dice makes every choice of a schedule.
type dice struct {
	*rand.Rand
	// names counts the names given out.
	names int
}

func (d *dice) oneOf(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d *dice) within(limit time.Duration) time.Duration {
	const grain = 100 * time.Millisecond
	return time.Duration(d.Int64N(int64(limit/grain))) * grain
}

// foreign returns a new name for something that someone else makes.
func (d *dice) foreign(prefix string) string {
	d.names++
	return fmt.Sprintf("%s%s%c%c%c", prefix, foreignMark, 'a'+d.names/26/26, 'a'+d.names/26%26, 'a'+d.names%26)
}

// deck deals each of its cards once before it deals any again, so that short runs meet many kinds.
type deck struct {
	cards, left []func(*dice) move
}

func (k *deck) draw(d *dice) move {
	if len(k.left) == 0 {
		k.left = slices.Clone(k.cards)
		d.Shuffle(len(k.left), func(i, j int) { k.left[i], k.left[j] = k.left[j], k.left[i] })
	}
	card := k.left[0]
	k.left = k.left[1:]
	return card(d)
}

// Schedule returns a seed's storm. More rounds only add to its end.
func Schedule(seed uint64, rounds int) []Step {
	d := &dice{Rand: rand.New(rand.NewPCG(seed, 0))}
	// A move is drawn at a time between from and to. Those that need a working platform tend to come first.
	lanes := []struct {
		deck
		draws    int
		from, to time.Duration
	}{
		{deck{cards: scalings()}, 7, 0, 18 * time.Second},
		{deck{cards: faults}, (len(faults) + FullRounds - 1) / FullRounds, 0, 12 * time.Second},
		{deck{cards: edits}, 2, 0, 18 * time.Second},
		{deck{cards: crashes}, 1, time.Second, 12 * time.Second},
		{deck{cards: blackouts}, 1, 6 * time.Second, 16 * time.Second},
	}
	var steps []Step
	for round := range rounds {
		start := time.Duration(round) * Round
		add := func(at time.Duration, drift string, commands ...string) {
			for _, command := range commands {
				if command = strings.TrimSpace(command); command != "" {
					steps = append(steps, Step{At: start + at, Command: command, Pick: d.IntN(1 << 20), Drift: drift})
				}
			}
		}
		add(0, "", silence)
		for i := range lanes {
			lane := &lanes[i]
			for range lane.draws {
				m, at := lane.draw(d), lane.from+d.within(lane.to-lane.from)
				add(at, m.drift, m.commands...)
				add(at+d.within(6*time.Second), "", m.later)
				add(Round, m.drift, m.undo)
			}
		}
		add(Round, "", "fault clear")
	}
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Compare(a.At, b.At) })
	return steps
}

// Blackout returns the steps of a seed's one long blackout. Those of the storm may end, or meet a crash or a hold,
// before a controller that takes a failed read for an absence would act on it.
func Blackout(seed uint64) []Step {
	d := &dice{Rand: rand.New(rand.NewPCG(seed, 1))}
	blackout := blackouts[seed%uint64(len(blackouts))](d)
	return []Step{{Command: silence}, {Command: blackout.commands[0]}, {At: longBlackout, Command: "fault clear"}}
}
