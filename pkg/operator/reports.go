package operator

import (
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

// addReports publishes what the kubectl plug-in reads.
func addReports(manager.Manager, *options, platform.Set) error { return nil }
