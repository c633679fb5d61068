package operator

import (
	"context"
	"runtime/debug"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/version"
)

func run(ctx context.Context, o *options) error {
	if o.core.MemoryLimit > 0 {
		debug.SetMemoryLimit(o.core.MemoryLimit / 10 * 9)
	}
	ctx = o.core.ToContext(ctx)
	logger, err := newLogger(ctx)
	if err != nil {
		return err
	}
	ctx = log.IntoContext(ctx, logger)
	mgr, err := newManager(ctx, o)
	if err != nil {
		return err
	}
	platforms, err := addPlatforms(ctx, mgr, o)
	if err != nil {
		return err
	}
	if err := addControllers(ctx, mgr, o, platforms); err != nil {
		return err
	}
	logger.Info("starting", "version", version.Version)
	return mgr.Start(ctx)
}
