// Package controlplane runs a real Kubernetes control plane on loopback ports.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/embed"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/sandbox/kubebin"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/process"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/workdir"
)

// controllers are the loops that workloads and nodes depend on. The rest would only burn CPU.
var controllers = []string{
	"clusterrole-aggregation-controller",
	"cronjob-controller",
	"daemonset-controller",
	"deployment-controller",
	"disruption-controller",
	"ephemeral-volume-controller",
	"garbage-collector-controller",
	"job-controller",
	"namespace-controller",
	"node-lifecycle-controller",
	"persistentvolume-binder-controller",
	"persistentvolume-protection-controller",
	"persistentvolumeclaim-protection-controller",
	"pod-garbage-collector-controller",
	"replicaset-controller",
	"resourceclaim-controller",
	"resourcequota-controller",
	"serviceaccount-controller",
	"statefulset-controller",
	"taint-eviction-controller",
	"ttl-after-finished-controller",
}

// Config describes a control plane.
type Config struct {
	Dir workdir.Dir
	// Binaries is the folder of Kubernetes' binaries.
	Binaries string
	CRDs     []*apiextensionsv1.CustomResourceDefinition
	// OnExit is told why a part ended, also when Stop ended it.
	OnExit func(error)
}

// ControlPlane is etcd, the API server, the controller manager and the scheduler.
type ControlPlane struct {
	// URL is the API server's.
	URL         string
	Certificate Certificate
	// Client acts as Platform.
	Client client.Client

	config    Config
	tokens    map[User]string
	etcd      *embed.Etcd
	apiServer *process.Process
	manager   *process.Process
	children  []*process.Process
}

// Start returns once the API server serves the CRDs. The other parts are then still starting, so
// that the caller can start its own beside them: see WaitReady.
func Start(ctx context.Context, config Config) (_ *ControlPlane, err error) {
	c := &ControlPlane{config: config}
	defer func() {
		if err != nil {
			c.Stop()
		}
	}()
	if c.Certificate, err = writeCertificate(config.Dir); err != nil {
		return nil, err
	}
	if c.tokens, err = writeTokens(config.Dir); err != nil {
		return nil, err
	}
	if c.etcd, err = startEtcd(ctx, config.Dir); err != nil {
		return nil, err
	}
	if err := process.WithFreeAddrs(1, func(addrs []netip.AddrPort) error { return c.startAPIServer(ctx, addrs[0]) }); err != nil {
		return nil, err
	}
	if err := c.connect(); err != nil {
		return nil, err
	}
	// The garbage collector looks for new kinds only every 30 s, so the CRDs go in before it starts.
	if err := c.installCRDs(ctx); err != nil {
		return nil, err
	}
	c.manager, err = c.startComponent(kubebin.ControllerManager, controllerManager,
		"--controllers="+strings.Join(controllers, ","),
		"--node-monitor-period=2s")
	if err != nil {
		return nil, err
	}
	if _, err := c.startComponent(kubebin.Scheduler, scheduler); err != nil {
		return nil, err
	}
	for _, child := range c.children {
		go func() { config.OnExit(child.Failure()) }()
	}
	return c, nil
}

// WaitReady returns once the default namespace takes pods.
func (c *ControlPlane) WaitReady(ctx context.Context) error {
	return c.manager.Until(ctx, func(ctx context.Context) error {
		return c.Client.Get(ctx, client.ObjectKey{Namespace: corev1.NamespaceDefault, Name: "default"}, &corev1.ServiceAccount{})
	})
}

// Stop ends every part. Their state is thrown away, so none gets time to save it.
func (c *ControlPlane) Stop() {
	for _, child := range slices.Backward(c.children) {
		child.Kill()
	}
	if c.etcd != nil {
		c.etcd.Close()
	}
}

func (c *ControlPlane) startAPIServer(ctx context.Context, addr netip.AddrPort) error {
	dir := c.config.Dir
	c.URL = "https://" + addr.String()
	probe, err := discovery.NewDiscoveryClientForConfig(c.Config(Platform))
	if err != nil {
		return err
	}
	server, err := c.start(kubebin.APIServer,
		"--etcd-servers=http://"+c.etcd.Clients[0].Addr().String(),
		"--bind-address="+addr.Addr().String(),
		"--advertise-address="+addr.Addr().String(),
		fmt.Sprint("--secure-port=", addr.Port()),
		"--endpoint-reconciler-type=none", // Endpoints may not hold a loopback address
		"--tls-cert-file="+dir.Run(certFile),
		"--tls-private-key-file="+dir.Run(keyFile),
		"--token-auth-file="+dir.Run(tokensFile),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+dir.Run(signingKeyFile),
		"--service-account-signing-key-file="+dir.Run(signingKeyFile),
		"--service-cluster-ip-range=10.0.0.0/16",
		"--authorization-mode=RBAC",
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--allow-privileged",
		"--enable-priority-and-fairness=false",
		"--profiling=false")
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
	c.children = append(c.children, server)
	return nil
}

func (c *ControlPlane) connect() (err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)); err != nil {
		return err
	}
	c.Client, err = client.New(c.Config(Platform), client.Options{Scheme: scheme})
	return err
}

// startComponent runs a client of the API server that serves nothing itself.
func (c *ControlPlane) startComponent(binary string, user User, args ...string) (*process.Process, error) {
	kubeconfig := c.config.Dir.Run(binary + ".kubeconfig")
	if err := c.WriteKubeconfig(kubeconfig, user); err != nil {
		return nil, err
	}
	child, err := c.start(binary, append(args,
		"--kubeconfig="+kubeconfig,
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=200",
		"--kube-api-burst=400")...)
	if err != nil {
		return nil, err
	}
	c.children = append(c.children, child)
	return child, nil
}

func (c *ControlPlane) start(binary string, args ...string) (*process.Process, error) {
	return process.Start(process.Spec{
		Path: filepath.Join(c.config.Binaries, binary),
		Args: args,
		Env:  []string{"GOGC=200"}, // sandboxes that share a machine run out of CPU before memory
		Log:  c.config.Dir.Log(binary),
	})
}
