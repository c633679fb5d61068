package backend

import (
	"flag"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Definition is all that the controller needs in order to run a back end. Only Class, AddFlags and New are required.
type Definition struct {
	// Class is an empty NodeClass of the back end's kind. Its Traits give the back end's name and the rights that it needs.
	Class NodeClass
	// AddFlags binds the back end's settings to flags, whether or not it will run.
	AddFlags func(*flag.FlagSet)
	// Validate calls invalid for each flag whose value cannot work, and returns the first error that invalid returned.
	Validate func(invalid func(flag, problem string) error) error
	// DefaultGates are feature gates of core's, as Name=true, which a user may override.
	DefaultGates []string
	// RequiredGates maps each feature gate that a user must leave on to the reason why.
	RequiredGates map[string]string
	// Labels describes what the platform itself puts on a Node.
	Labels *NodeLabels
	// New returns the back end. It must not call the platform.
	New func(Env) (Backend, error)
	// ClaimReconcilers returns the back end's own reconcilers, by name. Each is called for every change to any NodeClaim.
	ClaimReconcilers func(Env) map[string]reconcile.Reconciler
}

// Env is what the controller offers a back end.
type Env struct {
	// Client reads from the cache, and Live from the API server.
	Client client.Client
	Live   client.Reader
	Store  Store
	// Namespace is the namespace that the controller runs in.
	Namespace string
	// Poll and IdlePoll are how often the controller lists machines while any is changing, and while none is.
	Poll, IdlePoll time.Duration
	// Extended is the back end that Traits.Extends names, if any.
	Extended Backend
}
