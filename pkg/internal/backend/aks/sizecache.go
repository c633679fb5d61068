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

// maxSizeLists caps the cache, which would otherwise keep the entries of edited and deleted NodeClasses.
const maxSizeLists = 32

// sizeCache caches each NodeClass's sizes, so that they are not rebuilt when only the quota changes, as it does on every launch.
type sizeCache struct {
	// generation increases whenever the cluster, the SKUs or the prices change.
	generation atomic.Uint64

	mu sync.Mutex
	// listsGeneration is the generation in which the entries of lists were built.
	listsGeneration uint64
	lists           map[string][]backend.Size
}

func (c *sizeCache) get(generation uint64, spec *v1alpha1.AzureNodeClassSpec, inherited *v1alpha1.InheritedSettings, mode catalog.Mode, build func() []backend.Size) []backend.Size {
	// Marshal cannot fail, because these values were decoded from JSON.
	key := string(mode) + string(lo.Must(json.Marshal([]any{spec, inherited})))
	c.mu.Lock()
	defer c.mu.Unlock()
	if sizes, ok := c.lists[key]; ok && c.listsGeneration == generation {
		return sizes
	}
	if c.lists == nil || c.listsGeneration != generation || len(c.lists) == maxSizeLists {
		c.listsGeneration, c.lists = generation, map[string][]backend.Size{}
	}
	c.lists[key] = build()
	return c.lists[key]
}
