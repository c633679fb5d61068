package sandbox

import (
	"context"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/control"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/controlplane"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/kubelet"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/manifests"
)

// azure is the sandbox's platform for the AKS back end: the Azure emulator, and emulated kubelets for its VMs.
type azure struct {
	cluster *cluster
	sim     *azuresim.Sim
}

func newAzure(c *cluster) (*azure, error) {
	catalog, err := azuresim.LoadCatalog(c.opts.SKUs, c.opts.Prices)
	if err != nil {
		return nil, err
	}
	sim, err := azuresim.New(azuresim.Config{
		Catalog: catalog, BootDelay: c.opts.BootDelay, NodeResourceGroup: c.opts.NodeResourceGroup, NoRateLimits: c.opts.NoRateLimits,
		Network: c.opts.Network,
	})
	return &azure{cluster: c, sim: sim}, err
}

func (a *azure) start(ctx context.Context, _ string) ([]string, error) {
	if err := a.startKubelets(ctx); err != nil {
		return nil, err
	}
	c := a.cluster
	url, err := c.serve(a.sim, &c.plane.Certificate.TLS)
	if err != nil {
		return nil, err
	}
	tokenFile := c.opts.Dir.Run("azure-identity-token")
	return []string{
		"--azure-subscription-id=" + azuresim.SubscriptionID,
		"--azure-resource-group=" + azuresim.ResourceGroup,
		"--azure-cluster-name=" + azuresim.ClusterName,
		"--azure-identity=workload",
		"--azure-client-id=" + azuresim.ClientID,
		"--azure-tenant-id=" + azuresim.TenantID,
		"--azure-federated-token-file=" + tokenFile,
		"--azure-authority-host=" + url,
		"--azure-arm-endpoint=" + url,
		"--azure-prices-endpoint=" + url + azuresim.PricesPath,
		"--azure-ca-file=" + c.plane.Certificate.CAFile,
	}, os.WriteFile(tokenFile, []byte(azuresim.FederatedToken), 0o600)
}

func (a *azure) startKubelets(ctx context.Context) error {
	c := a.cluster
	config := c.plane.Config(controlplane.Platform)
	config.ContentType = runtime.ContentTypeProtobuf
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	url, err := c.serve(kubelet.Webhook(a.sim), &c.plane.Certificate.TLS)
	if err != nil {
		return err
	}
	if err := kubelet.RegisterWebhook(ctx, kube, url, c.plane.Certificate.CA, string(controlplane.Platform)); err != nil {
		return err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	c.stops = append(c.stops, stop)
	return kubelet.Start(running, kube, a.sim)
}

func (a *azure) waitReady(ctx context.Context) error {
	admin, err := kubernetes.NewForConfig(a.cluster.plane.Config(controlplane.Admin))
	if err != nil {
		return err
	}
	return kubelet.WaitReady(ctx, admin)
}

func (*azure) prepare(context.Context, *controlplane.Config) error { return nil }
func (*azure) rbac() manifests.RBAC                                { return manifests.AKS }
func (*azure) expose(url string) (string, error)                   { return url, nil }
func (*azure) describe(*control.Status) error                      { return nil }

func (a *azure) Machines() ([]azuresim.Machine, error)            { return a.sim.Machines(), nil }
func (a *azure) Calls() (azuresim.Calls, error)                   { return a.sim.Calls(), nil }
func (a *azure) Inject(kind string, args map[string]string) error { return a.sim.Inject(kind, args) }
func (a *azure) Clear() error                                     { a.sim.Clear(); return nil }
