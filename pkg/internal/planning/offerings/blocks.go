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

// block closes some offerings for a time. Blocks live in memory: after a restart, each costs one more try.
type block struct {
	scope backend.Scope
	// config, if set, limits the block to one pool with one class. An edit of either lifts it.
	config  config
	gpuOnly bool
	refusal bool
	until   time.Time
	// whileExists, if set, names a machine whose end also ends the block, after coreNotices.
	whileExists backend.MachineID
	cause       *backend.Cause
}

type config struct {
	class          types.UID
	generation     int64
	pool, template string
}

func configOf(class backend.NodeClass, c Requester) config {
	return config{class.GetUID(), class.GetGeneration(), c.name, c.template}
}

// Avoid closes the offerings in a shortage's scope to all consumers, and returns the cause to show.
func (p *Provider) Avoid(e *backend.CapacityError) *backend.Cause {
	if e.For == 0 {
		return temporary(e.Cause)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.add(block{scope: e.Scope}, cmp.Or(p.opts.CapacityBlock, e.For), e.Cause)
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
	return p.add(block{scope: backend.Scope{Size: e.Size}, config: configOf(class, c), refusal: true}, p.opts.RefusalBlock, e.Cause)
}

// Refusal returns why the platform refuses machines of the class, if it does.
func (p *Provider) Refusal(class backend.NodeClass) *backend.Cause {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expireBlocks()
	for _, b := range p.blocks {
		if b.refusal && b.config.class == class.GetUID() && b.config.generation == class.GetGeneration() {
			return b.cause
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
	p.remove(func(b block) bool { return b.scope.Draw.Quota != "" })
}

type failureStreakKey struct {
	pool string
	gpu  bool
}

// failureStreak counts the tries in a row that gave a pool no working node.
type failureStreak struct {
	count  int
	config config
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
	_ = p.add(block{scope: backend.Scope{Size: m.Size}, config: config}, min(4*pause, p.opts.MaxFailureBackoff),
		backend.Cause{Reason: reason, Detail: fmt.Sprintf("the last %s failed to come up: %s", m.Size, cause)})
	if s.count > 1 {
		_ = p.add(block{config: config, gpuOnly: key.gpu}, min(pause, p.opts.MaxFailureBackoff),
			backend.Cause{Reason: reason, Detail: fmt.Sprintf("%d tries in a row gave no working node: %s", s.count, cause)})
	}
	if _, exists := p.fleet.Lookup(m.ID); !exists {
		return
	}
	p.blocks = append(p.blocks, block{config: config, gpuOnly: key.gpu, whileExists: m.ID, until: s.at.Add(maxRemainsWait), cause: &backend.Cause{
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

func (p *Provider) add(b block, d time.Duration, cause backend.Cause) *backend.Cause {
	b.until = p.clock.Now().Add(d)
	cause.Until = b.until.UTC().Truncate(time.Second)
	b.cause = temporary(cause)
	p.remove(func(old block) bool {
		return old.scope == b.scope && old.config == b.config && old.gpuOnly == b.gpuOnly && old.whileExists == "" && old.until.Before(b.until)
	})
	p.blocks = append(p.blocks, b)
	p.blockRevision++
	return b.cause
}

// expireBlocks brings blocks and hold up to date.
func (p *Provider) expireBlocks() {
	now := p.clock.Now()
	for i, b := range p.blocks {
		if _, exists := p.fleet.Lookup(b.whileExists); b.whileExists != "" && !exists && b.until.Sub(now) > coreNotices {
			p.blocks[i].until = now.Add(coreNotices)
		}
	}
	p.remove(func(b block) bool { return !now.Before(b.until) })
	if hold := p.fleet.PlatformFreeze(); hold != p.hold {
		p.hold = hold
		p.blockRevision++
	}
}

func (p *Provider) remove(match func(block) bool) {
	before := len(p.blocks)
	if p.blocks = slices.DeleteFunc(p.blocks, match); len(p.blocks) != before {
		p.blockRevision++
	}
}

func temporary(cause backend.Cause) *backend.Cause {
	cause.Temporary = true
	return &cause
}
