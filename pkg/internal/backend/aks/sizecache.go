package aks

import (
	"encoding/json"
	"sync"
	"sync/atomic"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// maxSizeLists bounds what classes that were edited or deleted leave behind.
const maxSizeLists = 32

// sizeCache keeps each class's sizes while only the quotas change, as they do with every launch.
type sizeCache struct {
	// edition changes with the cluster, the SKUs and the prices.
	edition atomic.Uint64

	mu sync.Mutex
	// lists are all of the edition filled.
	filled uint64
	lists  map[string][]backend.Size
}

func (c *sizeCache) get(edition uint64, spec *v1alpha1.AzureNodeClassSpec, inherited *v1alpha1.InheritedSettings, mode catalog.Mode, build func() []backend.Size) []backend.Size {
	// The class came from the API server as JSON, so it can be JSON again.
	key := string(mode) + string(lo.Must(json.Marshal([]any{spec, inherited})))
	c.mu.Lock()
	defer c.mu.Unlock()
	if sizes, ok := c.lists[key]; ok && c.filled == edition {
		return sizes
	}
	if c.lists == nil || c.filled != edition || len(c.lists) == maxSizeLists {
		c.filled, c.lists = edition, map[string][]backend.Size{}
	}
	c.lists[key] = build()
	return c.lists[key]
}
