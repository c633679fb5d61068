// Package controlplane runs a real Kubernetes control plane, for emulated kubelets or for real ones. It may import
// only kubebin, process and workdir.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"go.etcd.io/etcd/server/v3/embed"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/kubebin"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// ServiceAddress is the first address of serviceRange, at which pods expect the API server.
const (
	ServiceAddress = "10.0.0.1"
	serviceRange   = "10.0.0.0/16"
)

const componentQPS = 200

// controllers are the loops of kube-controller-manager that workloads and nodes depend on. The others would only use CPU.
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

type Config struct {
	Dir workdir.Dir
	// Binaries is the folder of Kubernetes' binaries.
	Binaries string
	CRDs     []*apiextensionsv1.CustomResourceDefinition
	// SchedulerConfig, if set, names a file with a KubeSchedulerConfiguration.
	SchedulerConfig string
	// Kubeadm, if set, lets real nodes join.
	Kubeadm *Kubeadm
	// OnExit is called with the reason whenever a process of the control plane exits, even if Stop killed it.
	OnExit func(error)
}

// profile is what differs between a control plane for emulated kubelets and one for real kubelets.
type profile interface {
	certificate(context.Context, workdir.Dir) (Certificate, error)
	// startAPIServer returns once the server is ready for the profile's nodes.
	startAPIServer(context.Context, *ControlPlane) error
	managerArgs(workdir.Dir) []string
}

// ControlPlane is etcd, the API server, the controller manager and the scheduler.
type ControlPlane struct {
	URL         string
	Certificate Certificate
	// Client is authenticated as the user Platform.
	Client client.Client

	config  Config
	tokens  map[User]string
	etcd    *embed.Etcd
	manager *process.Process
	// children are the controller manager and the scheduler.
	children []*process.Process
	// running is cancelled, through cancel, as soon as Stop is called.
	running context.Context
	cancel  context.CancelFunc

	apiServerArgs []string
	// restarting guards apiServer, once Start has returned.
	restarting sync.Mutex
	apiServer  *process.Process
}

// Start returns once the API server serves the CRDs. The controller manager and the scheduler are still starting
// then, so that the caller can start its own parts in parallel. WaitReady waits for the rest.
func Start(ctx context.Context, config Config) (_ *ControlPlane, err error) {
	c := &ControlPlane{config: config}
	c.running, c.cancel = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			c.Stop()
		}
	}()
	var nodes profile = loopback{}
	if config.Kubeadm != nil {
		nodes = config.Kubeadm
	}
	if c.Certificate, err = nodes.certificate(ctx, config.Dir); err != nil {
		return nil, err
	}
	if c.tokens, err = writeTokens(config.Dir); err != nil {
		return nil, err
	}
	if c.etcd, err = startEtcd(ctx, config.Dir); err != nil {
		return nil, err
	}
	if err := nodes.startAPIServer(ctx, c); err != nil {
		return nil, err
	}
	if err := c.connect(); err != nil {
		return nil, err
	}
	// The garbage collector looks for new kinds only every 30 s, so the CRDs go in before it starts.
	if err := c.installCRDs(ctx); err != nil {
		return nil, err
	}
	c.manager, err = c.startComponent(kubebin.ControllerManager, controllerManager, nodes.managerArgs(config.Dir)...)
	if err != nil {
		return nil, err
	}
	if err := c.startScheduler(); err != nil {
		return nil, err
	}
	go c.watchAPIServer(c.apiServer)
	for _, child := range c.children {
		go func() { config.OnExit(child.Failure()) }()
	}
	return c, nil
}

// WaitReady returns once the default namespace has its ServiceAccount, without which pods are refused.
func (c *ControlPlane) WaitReady(ctx context.Context) error {
	return c.manager.Until(ctx, func(ctx context.Context) error {
		return c.Client.Get(ctx, client.ObjectKey{Namespace: corev1.NamespaceDefault, Name: "default"}, &corev1.ServiceAccount{})
	})
}

// Stop kills every process. Their state is thrown away, so none needs a graceful shutdown.
func (c *ControlPlane) Stop() {
	c.cancel()
	for _, child := range slices.Backward(c.children) {
		child.Kill()
	}
	c.restarting.Lock()
	defer c.restarting.Unlock()
	if c.apiServer != nil {
		c.apiServer.Kill()
	}
	if c.etcd != nil {
		c.etcd.Close()
	}
}

func (c *ControlPlane) connect() (err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)); err != nil {
		return err
	}
	c.Client, err = client.New(c.Config(Platform), client.Options{Scheme: scheme})
	return err
}

// startComponent starts the controller manager or the scheduler, with its own kubeconfig and no listening port.
func (c *ControlPlane) startComponent(binary string, user User, args ...string) (*process.Process, error) {
	kubeconfig := c.kubeconfigOf(binary)
	if err := c.WriteKubeconfig(kubeconfig, user, c.URL); err != nil {
		return nil, err
	}
	child, err := c.start(binary, append(args,
		"--kubeconfig="+kubeconfig,
		"--leader-elect=false",
		"--secure-port=0",
		fmt.Sprint("--kube-api-qps=", componentQPS),
		fmt.Sprint("--kube-api-burst=", 2*componentQPS))...)
	if err != nil {
		return nil, err
	}
	c.children = append(c.children, child)
	return child, nil
}

func (c *ControlPlane) kubeconfigOf(binary string) string {
	return c.config.Dir.Run(binary + ".kubeconfig")
}

func (c *ControlPlane) start(binary string, args ...string) (*process.Process, error) {
	return process.Start(process.Spec{
		Path: filepath.Join(c.config.Binaries, binary),
		Args: args,
		Env:  []string{"GOGC=200"}, // Trade memory for CPU, which parallel sandboxes run out of first.
		Log:  c.config.Dir.Log(binary),
	})
}
