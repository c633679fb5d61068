// Package libvirt runs machines as QEMU domains on libvirt hosts.
//
// A domain is the whole record of its machine. It is defined first, with the ownership mark, and undefined last.
// Defining it takes the room, the GPUs and the address, and every other part is found from it. Each host is
// watched, and locked, on its own, so one that hangs holds up no other.
package libvirt

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/ipam"
)

// Name is the back end's name.
const Name = "libvirt"

// Config holds the back end's timers.
type Config struct {
	// Poll is how often each host's domains are read.
	Poll time.Duration
	// Refresh is how often what seldom changes is read: hardware, pools, networks, and the cluster's endpoint and CA.
	Refresh time.Duration
	// Timeout is how long a host may take to answer before it counts as unreachable.
	Timeout time.Duration
}

// Backend implements backend.Backend.
type Backend struct {
	cfg       Config
	cluster   Cluster
	connect   connector
	addresses *ipam.Allocator
	locks     locks
	revision  atomic.Uint64
	wake      chan struct{}

	// background is the context of all work in the background. It is set when started is closed.
	background context.Context //nolint:containedctx // The work outlives the calls that begin it.
	started    chan struct{}

	mu      sync.Mutex
	workers sync.WaitGroup
	stopped bool
	// clusterID is the cluster's identity in the ownership mark.
	clusterID string
	classes   map[string]*v1alpha1.LibvirtNodeClass
	// hosts is keyed by URI, joins by the class's endpoint, and claims and jobs by machine name.
	hosts  map[string]*host
	joins  map[string]joinData
	claims map[string]claim
	jobs   map[string]*job
}

var _ backend.Backend = (*Backend)(nil)

// New returns a back end that does nothing until it is started.
func New(cfg Config, cluster Cluster) *Backend {
	return &Backend{
		cfg: cfg, cluster: cluster, connect: dial, addresses: ipam.NewAllocator(clock.RealClock{}),
		wake: make(chan struct{}, 1), started: make(chan struct{}),
		hosts: map[string]*host{}, joins: map[string]joinData{}, claims: map[string]claim{}, jobs: map[string]*job{},
	}
}

// Name implements backend.Backend.
func (b *Backend) Name() string { return Name }

// NewNodeClass implements backend.Backend.
func (b *Backend) NewNodeClass() backend.NodeClass { return &v1alpha1.LibvirtNodeClass{} }

// Revision implements backend.Catalog.
func (b *Backend) Revision() uint64 { return b.revision.Load() }

// CheckLabel implements backend.Catalog. A hypervisor keeps no label for itself.
func (b *Backend) CheckLabel(_, _ string) error { return nil }

// Start follows the cluster's classes and claims, and returns once all work in the background has ended.
func (b *Backend) Start(ctx context.Context) error {
	b.background = ctx
	close(b.started)
	for ok := true; ok; ok = sleep(ctx, b.cfg.Poll, b.wake) {
		if err := b.sync(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "failed reading libvirt nodeclasses")
		}
		b.refreshJoinData(ctx)
	}
	b.mu.Lock()
	b.stopped = true
	b.mu.Unlock()
	b.workers.Wait()
	return nil
}

// spawn runs f in the background, unless the back end has stopped. It needs b.mu.
func (b *Backend) spawn(f func(context.Context)) {
	if !b.stopped {
		b.workers.Go(func() { f(b.background) })
	}
}

func (b *Backend) awaitStart(ctx context.Context) error {
	select {
	case <-b.started:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for the libvirt back end to start, %w", ctx.Err())
	}
}

// sleep waits for the interval or a nudge, and reports whether ctx goes on.
func sleep(ctx context.Context, interval time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(interval):
	}
	return ctx.Err() == nil
}

func wakeUp(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
