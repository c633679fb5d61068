package sandbox

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/joiner-dev/joiner/pkg/internal/azuresim"
	"github.com/joiner-dev/joiner/pkg/internal/crds"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/control"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/controlplane"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/kubebin"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/kubelet"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/manifests"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/process"
)

// startTimeout allows for many sandboxes that start at once on a small machine.
const startTimeout = 3 * time.Minute

// cluster wires the parts of a sandbox together.
type cluster struct {
	opts     Options
	binaries string
	sim      *azuresim.Sim
	// onExit is told when a part that the sandbox cannot do without has ended.
	onExit func(error)

	plane      *controlplane.ControlPlane
	controller *controller
	// stops end the parts that have started, and run in reverse.
	stops []func()
}

// start returns once every part is ready. Call stop whether or not it fails.
func (c *cluster) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("not ready after %s", startTimeout))
	defer cancel()
	for _, step := range []func(context.Context) error{c.startControlPlane, c.startKubelets, c.startController, c.waitReady} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	server := control.NewServer(c.sim, c.controller, c.status)
	url, err := c.serve(server, nil)
	if err != nil {
		return err
	}
	return server.Publish(c.opts.Dir, url)
}

func (c *cluster) stop() {
	for _, stop := range slices.Backward(c.stops) {
		stop()
	}
}

func (c *cluster) startControlPlane(ctx context.Context) error {
	definitions, err := crds.All()
	if err != nil {
		return err
	}
	dir := c.opts.Dir
	c.plane, err = controlplane.Start(ctx, controlplane.Config{Dir: dir, Binaries: c.binaries, CRDs: definitions, OnExit: c.onExit})
	if err != nil {
		return err
	}
	c.stops = append(c.stops, c.plane.Stop)
	return errors.Join(
		c.plane.WriteKubeconfig(dir.Kubeconfig(), controlplane.Admin),
		dir.WriteKubectl(filepath.Join(c.binaries, kubebin.Kubectl)))
}

func (c *cluster) startKubelets(ctx context.Context) error {
	config := c.plane.Config(controlplane.Platform)
	config.ContentType = runtime.ContentTypeProtobuf
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	url, err := c.serve(kubelet.Webhook(c.sim), &c.plane.Certificate.TLS)
	if err != nil {
		return err
	}
	if err := kubelet.RegisterWebhook(ctx, kube, url, c.plane.Certificate.CA, string(controlplane.Platform)); err != nil {
		return err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	c.stops = append(c.stops, stop)
	return kubelet.Start(running, kube, c.sim)
}

func (c *cluster) startController(ctx context.Context) error {
	azure, err := c.serve(c.sim, &c.plane.Certificate.TLS)
	if err != nil {
		return err
	}
	account, err := manifests.InstallRBAC(ctx, c.plane.Client)
	if err != nil {
		return err
	}
	access := access{
		kubeconfig: c.opts.Dir.Run("joiner.kubeconfig"),
		namespace:  account.Namespace,
		azureURL:   azure,
		caFile:     c.plane.Certificate.CAFile,
		tokenFile:  c.opts.Dir.Run("azure-identity-token"),
	}
	if err := errors.Join(
		c.plane.WriteServiceAccountKubeconfig(ctx, access.kubeconfig, account),
		os.WriteFile(access.tokenFile, []byte(azuresim.FederatedToken), 0o600),
	); err != nil {
		return err
	}
	c.controller = newController(c.opts, access, c.plane.Client)
	c.stops = append(c.stops, c.controller.close)
	return c.controller.Start(ctx)
}

func (c *cluster) waitReady(ctx context.Context) error {
	if err := c.plane.WaitReady(ctx); err != nil {
		return err
	}
	admin, err := kubernetes.NewForConfig(c.plane.Config(controlplane.Admin))
	if err != nil {
		return err
	}
	if err := kubelet.WaitReady(ctx, admin); err != nil {
		return err
	}
	return c.controller.waitReady(ctx)
}

// serve runs a handler on a free loopback port, over TLS if there is a certificate, and returns its URL.
func (c *cluster) serve(handler http.Handler, certificate *tls.Certificate) (string, error) {
	listener, err := process.Listen()
	if err != nil {
		return "", err
	}
	scheme := "http"
	if certificate != nil {
		scheme = "https"
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{*certificate}, MinVersion: tls.VersionTLS12})
	}
	url := scheme + "://" + listener.Addr().String()
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	c.stops = append(c.stops, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			c.onExit(fmt.Errorf("serving %s: %w", url, err))
		}
	}()
	return url, nil
}

func (c *cluster) status() control.Status {
	return control.Status{
		Dir:        string(c.opts.Dir),
		Kubeconfig: c.opts.Dir.Kubeconfig(),
		APIServer:  c.plane.URL,
		PID:        os.Getpid(),
		Controller: c.controller.status(),
	}
}
