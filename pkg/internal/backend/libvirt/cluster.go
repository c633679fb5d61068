package libvirt

import (
	"context"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/bootstrap"
)

// Cluster is what the back end needs of Kubernetes.
type Cluster interface {
	// ID tells this cluster's machines from those of others on the same hosts.
	ID(ctx context.Context) (string, error)
	// State answers from a cache. Callers must not change the result.
	State(ctx context.Context) (State, error)
	// Secret reads a host's credentials.
	Secret(ctx context.Context, name string) (map[string][]byte, error)
	// Place records where a claim's machine is.
	Place(ctx context.Context, claim backend.Owner, p Placement) error

	Discover(ctx context.Context, endpoint string) (bootstrap.Cluster, error)
	Issue(ctx context.Context, claimName string, claimUID types.UID, join *v1alpha1.Join) (bootstrap.Token, error)
	Revoke(ctx context.Context, claimUID types.UID) error
}

// State is one look at the cluster.
type State struct {
	Classes []v1alpha1.LibvirtNodeClass
	// Claims has the zero Placement for a claim that has none yet.
	Claims map[backend.Owner]Placement
	// Addresses are those of all Nodes, with their names.
	Addresses map[netip.Addr]string
}

// Placement is stored on a claim before its domain is defined. While the host does not answer, it is all that
// keeps a restarted controller from taking the machine for gone, launching a second, or giving its address away.
type Placement struct {
	Host       string     `json:"host"`
	URI        string     `json:"uri"`
	SecretName string     `json:"secretName,omitempty"`
	Shape      string     `json:"shape"`
	Address    netip.Addr `json:"address,omitzero"`
}
