package libvirt

import (
	"context"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/bootstrap"
)

// Cluster is the back end's access to Kubernetes. The type Kubernetes implements it, and tests use a fake.
type Cluster interface {
	// ID tells this cluster's machines from those of others on the same hosts.
	ID(ctx context.Context) (string, error)
	// State answers from a cache. Callers must not change the result.
	State(ctx context.Context) (State, error)
	// Secret reads a host's credentials.
	Secret(ctx context.Context, name string) (map[string][]byte, error)
	// Place stores the Placement in an annotation on the NodeClaim.
	Place(ctx context.Context, claim backend.Owner, p Placement) error

	Discover(ctx context.Context, endpoint string) (bootstrap.Cluster, error)
	Issue(ctx context.Context, claimName string, claimUID types.UID, join *v1alpha1.Join) (bootstrap.Token, error)
	Revoke(ctx context.Context, claimUID types.UID) error
}

// State is a snapshot of the Kubernetes objects that the back end uses.
type State struct {
	Classes []v1alpha1.LibvirtNodeClass
	// Claims holds every libvirt NodeClaim. The Placement is zero until a host has been chosen.
	Claims map[backend.Owner]Placement
	// Addresses maps the IP address of every Node to the Node's name.
	Addresses map[netip.Addr]string
}

// Placement records a machine's host and address on its NodeClaim, before the domain is defined. If the controller restarts
// while the host is down, only this stops it from treating the machine as gone, launching a second or reusing the address.
type Placement struct {
	Host       string     `json:"host"`
	URI        string     `json:"uri"`
	SecretName string     `json:"secretName,omitempty"`
	Shape      string     `json:"shape"`
	Address    netip.Addr `json:"address,omitzero"`
}
