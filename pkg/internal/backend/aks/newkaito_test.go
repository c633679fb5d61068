package aks_test

import (
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks"
	"github.com/joiner-dev/joiner/pkg/internal/kaito"
)

func init() {
	aks.NewKAITO = func(b *aks.Backend, otherRuns func() bool) aks.KAITO { return kaito.NewBackend(b, otherRuns) }
}
