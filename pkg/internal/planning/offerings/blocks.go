package offerings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/coreconfig"
)

// Block closes the offerings in its scope for a time. Blocks live only in memory, so after a restart each costs one more try.
type Block struct {
	Scope   backend.Scope `json:"Scope"`
	GPUOnly bool          `json:"GPUOnly"`
	// Refusal means that the platform refused the configuration, and was not short of machines.
	Refusal bool          `json:"Refusal"`
	Until   time.Time     `json:"Until"`
	Cause   backend.Cause `json:"Cause"`
	// Config is zero for a block that applies to all requesters.
	Config

	// whileExists, if set, names a machine. The block ends soon after that machine has gone.
	whileExists backend.MachineID
}

// Config is one version of a requester with one version of its NodeClass. An edit of either lifts their blocks.
type Config struct {
	Class      types.UID `json:"Class"`
	Generation int64     `json:"Generation"`
	Requester  string    `json:"Consumer"`
	Template   string    `json:"Template"`
}

func configOf(class backend.NodeClass, c Requester) Config {
	return Config{class.GetUID(), class.GetGeneration(), c.name, c.template}
}

// Avoid closes the offerings in a shortage's scope to all consumers, and returns the cause to show.
func (p *Provider) Avoid(e *backend.CapacityError) *backend.Cause {
	if e.For == 0 {
		return temporary(e.Cause)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.add(Block{Scope: e.Scope}, cmp.Or(p.opts.CapacityBlock, e.For), e.Cause)
}

// Block closes the offerings that a launch error speaks of. It returns the cause to show, or nil for a passing error.
func (p *Provider) Block(class backend.NodeClass, c Requester, err error) *backend.Cause {
	if e, ok := errors.AsType[*backend.CapacityError](err); ok {
		return p.Avoid(e)
	}
	e, ok := errors.AsType[*backend.ConfigError](err)
	if !ok {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.add(Block{Scope: backend.Scope{Size: e.Size}, Config: configOf(class, c), Refusal: true}, p.opts.RefusalBlock, e.Cause)
}

// Refusal returns why the platform refuses machines of the class, if it does.
func (p *Provider) Refusal(class backend.NodeClass) *backend.Cause {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expireBlocks()
	for _, b := range p.blocks {
		if b.Refusal && b.Class == class.GetUID() && b.Generation == class.GetGeneration() {
			return &b.Cause
		}
	}
	return nil
}

// Stop refuses all launches for some NodePools and Workspaces, and lifts the stop of all others.
// The keys are NodePools' names, and what backend.RecreatedFor returns. The map must not be changed afterwards.
func (p *Provider) Stop(causes map[string]backend.Cause) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !maps.Equal(causes, p.stopped) {
		p.stopped = causes
		p.blockRevision++
	}
}

// QuotaFreed lifts the blocks that were about quota, because a machine has given some back.
func (p *Provider) QuotaFreed() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(func(b Block) bool { return b.Scope.Draw.Quota != "" })
}

type failureStreakKey struct {
	pool string
	gpu  bool
}

// failureStreak counts the tries in a row that gave a pool no working node.
type failureStreak struct {
	count  int
	config Config
	last   backend.MachineID
	at     time.Time
}

const (
	// maxRemainsWait ends the wait for a failed machine whose delete is stuck.
	maxRemainsWait = 5 * time.Minute
	// coreNotices is how long core may take to drop a replacement whose machine is gone. Until then it
	// counts the old node's pods as homeless, and its scheduler would buy them a machine past the roll-out's brake.
	coreNotices = coreconfig.FailedReplacementDelay
)

// NodeFailed backs off after a machine was paid for and gave no working node. Nothing of its
// kind is launched until it is gone. The first time only its size is then avoided. From then
// on all sizes of its kind pause, lest a broken image be tried on ever dearer machines.
func (p *Provider) NodeFailed(class backend.NodeClass, c Requester, m backend.Machine, cause string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r, _ := p.table(class).find(m)
	key, config := failureStreakKey{c.name, r != nil && r.GPU.Count > 0}, configOf(class, c)
	s := p.failureStreak[key]
	if s.last == m.ID {
		return
	}
	if s.config != config {
		s.count = 0
	}
	// Nodes that were launched together and failed together are one lesson, not many.
	if s.count == 0 || c.created.IsZero() || !c.created.Before(s.at) {
		s.count++
	}
	s = failureStreak{s.count, config, m.ID, p.clock.Now()}
	p.failureStreak[key] = s

	const reason = "NodesFailing"
	pause := p.opts.FailureBackoff << min(s.count-1, 16)
	_ = p.add(Block{Scope: backend.Scope{Size: m.Size}, Config: config}, min(4*pause, p.opts.MaxFailureBackoff),
		backend.Cause{Reason: reason, Detail: fmt.Sprintf("the last %s failed to come up: %s", m.Size, cause)})
	if s.count > 1 {
		_ = p.add(Block{Config: config, GPUOnly: key.gpu}, min(pause, p.opts.MaxFailureBackoff),
			backend.Cause{Reason: reason, Detail: fmt.Sprintf("%d tries in a row gave no working node: %s", s.count, cause)})
	}
	if _, exists := p.fleet.Lookup(m.ID); !exists {
		return
	}
	p.blocks = append(p.blocks, Block{Config: config, GPUOnly: key.gpu, whileExists: m.ID, Until: s.at.Add(maxRemainsWait), Cause: backend.Cause{
		Reason: reason, Detail: fmt.Sprintf("machine %s failed to come up, and is being deleted first", m.ID), Temporary: true,
	}})
}

// NodeWorks ends a pool's run of failures on nodes of that kind, if the node came up after the last of them.
func (p *Provider) NodeWorks(c Requester, gpu bool, since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if key := (failureStreakKey{c.name, gpu}); since.After(p.failureStreak[key].at) {
		delete(p.failureStreak, key)
	}
}

func (p *Provider) add(b Block, d time.Duration, cause backend.Cause) *backend.Cause {
	b.Until = p.clock.Now().Add(d)
	cause.Until = b.Until.UTC().Truncate(time.Second)
	b.Cause = *temporary(cause)
	p.remove(func(old Block) bool {
		return old.Scope == b.Scope && old.Config == b.Config && old.GPUOnly == b.GPUOnly && old.whileExists == "" && old.Until.Before(b.Until)
	})
	p.blocks = append(p.blocks, b)
	p.blockRevision++
	return &b.Cause
}

// expireBlocks brings blocks and hold up to date.
func (p *Provider) expireBlocks() {
	now := p.clock.Now()
	for i, b := range p.blocks {
		if _, exists := p.fleet.Lookup(b.whileExists); b.whileExists != "" && !exists && b.Until.Sub(now) > coreNotices {
			p.blocks[i].Until = now.Add(coreNotices)
		}
	}
	p.remove(func(b Block) bool { return !now.Before(b.Until) })
	if hold := p.fleet.PlatformFreeze(); hold != p.hold {
		p.hold = hold
		p.blockRevision++
	}
}

func (p *Provider) remove(match func(Block) bool) {
	before := len(p.blocks)
	if p.blocks = slices.DeleteFunc(p.blocks, match); len(p.blocks) != before {
		p.blockRevision++
	}
}

func temporary(cause backend.Cause) *backend.Cause {
	cause.Temporary = true
	return &cause
}
