package libvirt

import (
	"flag"
	"time"

	"github.com/awslabs/operatorpkg/object"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/bootstrap"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/token"
)

// Definition registers the back end with the controller.
func Definition() backend.Definition {
	var cfg Config
	var clusterID string
	class := &v1alpha1.LibvirtNodeClass{}
	tokens := func(env backend.Env) bootstrap.Tokens {
		return bootstrap.Tokens{Client: env.Client, Clock: clock.RealClock{}}
	}
	return backend.Definition{
		Class: class,
		AddFlags: func(fs *flag.FlagSet) {
			fs.StringVar(&clusterID, "libvirt-cluster-id", "", "What marks a domain as this cluster's. The default is the UID of kube-system. Joiner ignores the machines of any other.")
			fs.DurationVar(&cfg.Timeout, "libvirt-timeout", 20*time.Second, "How long a libvirt host may take to answer before it counts as unreachable.")
		},
		// A full host has room for a drifted node's replacement only after that node has been deleted.
		DefaultGates:  []string{"TerminateFirstDrift=true"},
		RequiredGates: map[string]string{"ReservedCapacity": "a libvirt host's room is reserved capacity"},
		New: func(env backend.Env) (backend.Backend, error) {
			cfg.Poll, cfg.Refresh = env.Poll, env.IdlePoll
			return New(cfg, Kubernetes{Tokens: tokens(env), Cache: env.Client, Live: env.Live, Namespace: env.Namespace, ClusterID: clusterID}), nil
		},
		ClaimReconcilers: func(env backend.Env) map[string]reconcile.Reconciler {
			return map[string]reconcile.Reconciler{"token": &token.Controller{Client: env.Client, Kind: object.GVK(class).GroupKind(), Tokens: tokens(env)}}
		},
	}
}
