package simulate_test

import (
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/labels"
)

func init() { labels.Register(catalog.Labels) }
