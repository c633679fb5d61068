package operator

import (
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

// addMetrics exports the metrics that describe the fleet.
func addMetrics(manager.Manager, *options, platform.Set) error { return nil }
