package controlplane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/restmapper"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/kubebin"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
)

// restartTimeout allows for many sandboxes on a small machine.
const restartTimeout = 3 * time.Minute

func (c *ControlPlane) startAPIServer(ctx context.Context, port uint16, args ...string) error {
	dir := c.config.Dir
	c.URL = fmt.Sprint("https://127.0.0.1:", port)
	c.apiServerArgs = append(slices.Clone(args),
		"--etcd-servers=http://"+c.etcd.Clients[0].Addr().String(),
		fmt.Sprint("--secure-port=", port),
		"--token-auth-file="+dir.Run(tokensFile),
		"--enable-bootstrap-token-auth",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+dir.Run(signingKeyFile),
		"--service-account-signing-key-file="+dir.Run(signingKeyFile),
		"--service-cluster-ip-range="+serviceRange,
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--allow-privileged",
		"--enable-priority-and-fairness=false",
		"--profiling=false")
	return c.runAPIServer(ctx)
}

// runAPIServer starts the API server's process, and returns once it is ready.
func (c *ControlPlane) runAPIServer(ctx context.Context) error {
	probe, err := discovery.NewDiscoveryClientForConfig(c.Config(Platform))
	if err != nil {
		return err
	}
	server, err := c.start(kubebin.APIServer, c.apiServerArgs...)
	if err != nil {
		return err
	}
	err = server.Until(ctx, func(ctx context.Context) error {
		return probe.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
	if err != nil {
		server.Kill()
		return err
	}
	c.apiServer = server
	return nil
}

// watchAPIServer waits for the server to exit, and calls OnExit unless RestartAPIServer has replaced it.
func (c *ControlPlane) watchAPIServer(server *process.Process) {
	err := server.Failure()
	c.restarting.Lock()
	defer c.restarting.Unlock()
	if c.apiServer == server {
		c.config.OnExit(err)
	}
}

// RestartAPIServer kills the API server, and after the downtime starts another on the same port and etcd.
// Cancelling ctx only shortens the downtime: the new server still starts, since the sandbox needs one.
func (c *ControlPlane) RestartAPIServer(ctx context.Context, downtime time.Duration) error {
	if downtime < 0 {
		return fmt.Errorf("--downtime %s is negative", downtime)
	}
	c.restarting.Lock()
	defer c.restarting.Unlock()
	c.apiServer.Kill()
	select {
	case <-time.After(downtime):
	case <-ctx.Done():
	case <-c.running.Done():
		return errors.New("the sandbox is stopping")
	}
	ctx, cancel := context.WithTimeoutCause(c.running, restartTimeout, fmt.Errorf("not ready after %s", restartTimeout))
	defer cancel()
	if err := c.runAPIServer(ctx); err != nil {
		return err
	}
	go c.watchAPIServer(c.apiServer)
	return nil
}

// installCRDs creates the CRDs, and waits until discovery lists them all. That happens later than their Established condition.
func (c *ControlPlane) installCRDs(ctx context.Context) error {
	var kinds []schema.GroupKind
	for _, crd := range c.config.CRDs {
		if err := c.Client.Create(ctx, crd.DeepCopy()); err != nil {
			return fmt.Errorf("installing CRD %s: %w", crd.Name, err)
		}
		kinds = append(kinds, schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind})
	}
	api, err := discovery.NewDiscoveryClientForConfig(c.Config(Platform))
	if err != nil {
		return err
	}
	return c.apiServer.Until(ctx, func(context.Context) error {
		groups, err := restmapper.GetAPIGroupResources(api)
		if err != nil {
			return err
		}
		mapper := restmapper.NewDiscoveryRESTMapper(groups)
		kinds = slices.DeleteFunc(kinds, func(kind schema.GroupKind) bool {
			_, err := mapper.RESTMapping(kind)
			return err == nil
		})
		if len(kinds) > 0 {
			return fmt.Errorf("%v are not served", kinds)
		}
		return nil
	})
}
