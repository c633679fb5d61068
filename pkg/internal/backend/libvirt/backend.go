// Package libvirt runs machines as QEMU domains on libvirt hosts. It may import backend, corecompat, shared/kube and the API.
//
// All state of a machine is stored in its domain. Joiner defines the domain first, with its ownership metadata,
// which reserves the CPUs, memory, GPUs and address. It undefines the domain last, because the metadata is how it
// finds the volumes and the token. Each host has its own goroutine and locks, so a host that hangs delays no other.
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
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/locks"
)

// Name is the back end's name.
const Name = "libvirt"

// Config holds the back end's timers.
type Config struct {
	// Poll is how often each host's domains are read.
	Poll time.Duration
	// Refresh is how often Joiner reads data that seldom changes: hardware, pools, networks, and the cluster's endpoint and CA.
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
	// To avoid deadlock, take locks in this order: a machine's name, a host's URI, a host's UUID.
	locks    locks.Set
	revision atomic.Uint64
	wake     chan struct{}

	// background is the context of all background work. Start sets it, and then closes started.
	background context.Context //nolint:containedctx // The work outlives the calls that begin it.
	started    chan struct{}

	mu      sync.Mutex
	workers sync.WaitGroup
	stopped bool
	// clusterID goes into the ownership metadata, to tell this cluster's domains from those of other clusters.
	clusterID string
	classes   map[string]*v1alpha1.LibvirtNodeClass
	// hosts is keyed by URI, joins by a NodeClass's join.endpoint, and claims and jobs by machine name.
	hosts  map[string]*host
	joins  map[string]joinData
	claims map[string]claim
	jobs   map[string]*job
}

var _ backend.Backend = (*Backend)(nil)
var _ backend.Pricer = (*Backend)(nil)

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

// CheckLabel implements backend.Catalog. libvirt reserves no labels, so it accepts all.
func (b *Backend) CheckLabel(_, _ string) error { return nil }

// Start polls the cluster's NodeClasses and NodeClaims until ctx ends, and then waits for all background work to stop.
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

// spawn runs f in the background, unless the back end has stopped. The caller must hold b.mu.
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

// sleep waits until the interval has passed or wakeUp is called on the channel. It returns false if ctx has ended.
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
