package controlplane

import (
	"context"
	"fmt"
	"net/url"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// startEtcd runs a one-member etcd in this process, tuned for data that is thrown away.
func startEtcd(ctx context.Context, dir workdir.Dir) (*embed.Etcd, error) {
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg := embed.NewConfig()
	cfg.Dir = dir.Run("etcd")
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = anyPort, anyPort
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = nil, anyPort
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.EnableGRPCGateway = false
	cfg.UnsafeNoFsync = true
	// Even a single member waits for one election timeout before it becomes the leader, so keep that short.
	cfg.TickMs, cfg.ElectionMs = 50, 250
	cfg.LogLevel = "error"

	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return nil, fmt.Errorf("starting etcd: %w", err)
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return etcd, nil
	case err = <-etcd.Err():
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	// Stop the server first. Close waits for the listeners, which block until the server is either ready or stopped.
	etcd.Server.HardStop()
	etcd.Close()
	return nil, fmt.Errorf("waiting for etcd: %w", err)
}
