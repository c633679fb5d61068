package libvirt

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/bootstrap"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

var testCA = sync.OnceValue(newCA)

func newCA() []byte {
	ca, _ := lo.Must2(certutil.GenerateSelfSignedCertKey("cluster", nil, nil))
	return ca
}

// memoryCluster is an in-memory Cluster with one NodeClass. The end-to-end tests cover the real implementation.
type memoryCluster struct {
	bootstrap.Tokens
	t       *testing.T
	secrets client.Client

	mu          sync.Mutex
	id          string
	class       *v1alpha1.LibvirtNodeClass
	claims      map[backend.Owner]Placement
	nodes       map[netip.Addr]string
	credentials map[string]map[string][]byte
}

func newMemoryCluster(t *testing.T) *memoryCluster {
	secrets := testenv.Client()
	return &memoryCluster{
		Tokens: bootstrap.Tokens{Client: secrets, Clock: clock.RealClock{}}, t: t, secrets: secrets,
		id: "cluster", claims: map[backend.Owner]Placement{},
	}
}

func (c *memoryCluster) ID(context.Context) (string, error) { return c.id, nil }

func (c *memoryCluster) State(context.Context) (State, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return State{Classes: []v1alpha1.LibvirtNodeClass{*c.class}, Claims: maps.Clone(c.claims), Addresses: c.nodes}, nil
}

func (c *memoryCluster) Secret(_ context.Context, name string) (map[string][]byte, error) {
	if data, ok := c.credentials[name]; ok {
		return data, nil
	}
	return nil, fmt.Errorf("there is no Secret %s", name)
}

func (c *memoryCluster) Place(_ context.Context, claim backend.Owner, p Placement) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.claims[claim] = p
	return nil
}

func (c *memoryCluster) Discover(context.Context, string) (bootstrap.Cluster, error) {
	return bootstrap.Cluster{Endpoint: "https://10.0.4.1:6443", CA: testCA()}, nil
}

func (c *memoryCluster) addClaim(claim backend.Owner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.claims[claim] = lo.ValueOr(c.claims, claim, Placement{})
}

func (c *memoryCluster) removeClaim(claim backend.Owner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.claims, claim)
}

// tokens returns each claim's token, in full.
func (c *memoryCluster) tokens() map[types.UID]string {
	var list corev1.SecretList
	if err := c.secrets.List(c.t.Context(), &list); err != nil {
		c.t.Fatal(err)
	}
	return lo.Associate(list.Items, func(s corev1.Secret) (types.UID, string) {
		return s.OwnerReferences[0].UID, string(s.Data["token-id"]) + "." + string(s.Data["token-secret"])
	})
}
