// Package aks runs each of Joiner's machines on AKS: as an agent pool of one node, or through the Machines API.
package aks

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// Backend is the AKS back end.
type Backend struct {
	cfg   Config
	api   *clients
	store backend.Store

	revision atomic.Uint64
	cluster  *feed[catalog.Cluster]
	skus     *feed[map[string]catalog.SKU]
	prices   *feed[catalog.PriceList]
	usages   *feed[map[string]backend.Quota]
	images   *feed[map[string]string]
	// firstPool is the setting up of the first shared pool, ahead of any launch.
	firstPool *feed[bool]

	// located is closed once the cluster's region is known.
	located    chan struct{}
	locateOnce sync.Once

	// pinned holds, by class UID, the defaults that PinDefaults chose. It serves the
	// copies of a class that were read before its status was written.
	pinned sync.Map
	// watchedImages has the image families that watchImage was asked for as its keys.
	watchedImages sync.Map

	pricePages pricePages
	sizes      sizeCache
	ledger     *quotaTracker
	operations *operations
	fleet      *machineCache

	own       ownPools
	shared    []*sharedPool
	directory *directory

	poolsListed                            atomic.Pointer[poolList]
	leading, sharedWritten, previewRefused atomic.Pointer[time.Time]
}

var (
	_ backend.Backend = (*Backend)(nil)
	_ backend.Tagger  = (*Backend)(nil)
	_ backend.Pacer   = (*Backend)(nil)
)

// New returns a back end for a valid configuration. It calls nothing until it is used.
func New(cfg Config, store backend.Store) (*Backend, error) {
	transport, err := cfg.httpClient()
	if err != nil {
		return nil, fmt.Errorf("reading certificate authorities, %w", err)
	}
	api, err := newClients(&cfg, transport)
	if err != nil {
		return nil, err
	}
	b := &Backend{cfg: cfg, api: api, store: store, located: make(chan struct{}), operations: newOperations(), fleet: newMachineCache()}
	b.own, b.shared, b.directory = ownPools{b}, newSharedPools(b), newDirectory()
	changed := func() { b.revision.Add(1) }
	sizesChanged := func() {
		b.sizes.edition.Add(1)
		changed()
	}
	b.ledger = newQuotaTracker(changed)
	b.skus = newFeed("the sizes", b.fetchSKUs, sizesChanged)
	b.prices = newFeed("the prices", b.fetchPrices, sizesChanged)
	b.usages = newFeed("the quota", b.fetchUsages, changed)
	b.images = newFeed("the latest node images", b.fetchImages, changed)
	b.firstPool = newFeed("the pool for machines", func(ctx context.Context) (bool, error) { return true, b.shared[0].open(ctx) }, changed)
	b.cluster = newFeed("the cluster", b.fetchCluster, func() {
		sizesChanged()
		if b.cluster.get().known {
			b.locateOnce.Do(func() { close(b.located) })
		}
	})
	return b, nil
}

// Name implements backend.Backend.
func (b *Backend) Name() string { return backendName }

// NewNodeClass implements backend.Backend.
func (b *Backend) NewNodeClass() backend.NodeClass { return &v1alpha1.AzureNodeClass{} }

// Revision implements backend.Catalog.
func (b *Backend) Revision() uint64 { return b.revision.Load() }

// Start implements backend.Backend.
func (b *Backend) Start(ctx context.Context) error {
	b.leading.Store(new(time.Now()))
	var feeds sync.WaitGroup
	defer feeds.Wait()
	feeds.Go(func() { b.cluster.run(ctx, b.cfg.CatalogRefresh) })
	select {
	case <-ctx.Done():
		return nil
	case <-b.located:
	}
	feeds.Go(func() { b.skus.run(ctx, b.cfg.CatalogRefresh) })
	feeds.Go(func() { b.usages.run(ctx, b.cfg.QuotaRefresh) })
	feeds.Go(func() { b.images.run(ctx, b.cfg.CatalogRefresh) })
	if b.cfg.Mode == catalog.ModeMachines {
		feeds.Go(func() { b.firstPool.run(ctx, b.cfg.CatalogRefresh) })
	}
	feeds.Go(func() {
		b.restorePrices(ctx)
		if b.cfg.pricesEndpoint() != "" {
			b.prices.run(ctx, b.cfg.CatalogRefresh)
		}
	})
	return nil
}

func (b *Backend) region() string { return b.cluster.get().value.Region }

func specOf(class backend.NodeClass) *v1alpha1.AzureNodeClassSpec {
	return class.(*v1alpha1.AzureNodeClass).Spec.Canonical()
}

// Definition registers the back end with the controller.
func Definition() backend.Definition {
	cfg := &Config{}
	return backend.Definition{
		Class: &v1alpha1.AzureNodeClass{}, AddFlags: cfg.AddFlags, Validate: cfg.Validate, Labels: catalog.Labels,
		New: func(env backend.Env) (backend.Backend, error) { return New(*cfg, env.Store) },
	}
}
