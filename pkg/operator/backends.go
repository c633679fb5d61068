package operator

import (
	"flag"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/labels"
)

// The values of --backends.
const (
	backendAKS     = "aks"
	backendLibvirt = "libvirt"
)

// backendOptions say which back ends run, and how.
type backendOptions struct {
	names string
	azure aks.Config
	kaito bool

	libvirt          libvirt.Config
	libvirtClusterID string
}

func (o *backendOptions) addFlags(fs *flag.FlagSet) {
	fs.StringVar(&o.names, "backends", backendAKS, "The back ends to run: aks, libvirt, or both with a comma between.")
	fs.BoolVar(&o.kaito, "kaito", true, "With aks, serve KAITO's NodeClaims whenever gpu-provisioner does not run in the cluster.")
	o.azure.AddFlags(fs)
	fs.StringVar(&o.libvirtClusterID, "libvirt-cluster-id", "", "What marks a domain as this cluster's. The default is the UID of kube-system. Joiner ignores the machines of any other.")
	fs.DurationVar(&o.libvirt.Timeout, "libvirt-timeout", 20*time.Second, "How long a libvirt host may take to answer before it counts as unreachable.")
}

func (o *backendOptions) list() []string {
	return strings.Split(strings.ReplaceAll(o.names, " ", ""), ",")
}

func (o *backendOptions) has(name string) bool { return slices.Contains(o.list(), name) }

func (o *backendOptions) servesKAITO() bool { return o.kaito && o.has(backendAKS) }

func (o *backendOptions) validate(invalid func(name, problem string) error) error {
	if !lo.Every([]string{backendAKS, backendLibvirt}, o.list()) {
		return invalid("backends", "must be aks, libvirt or aks,libvirt")
	}
	if o.has(backendAKS) {
		return o.azure.Validate(invalid)
	}
	return nil
}

// gates returns the feature gates that the back ends need, each followed by a comma.
func (o *backendOptions) gates() string {
	// A full host has room for a drifted node's replacement only once the node has gone.
	return lo.Ternary(o.has(backendLibvirt), "TerminateFirstDrift=true,", "")
}

func (o *backendOptions) build(caches backend.Store, cluster libvirt.Cluster) ([]backend.Backend, error) {
	labels.Register(catalog.Labels)
	var backends []backend.Backend
	if o.has(backendAKS) {
		azure, err := aks.New(o.azure, caches)
		if err != nil {
			return nil, err
		}
		if backends = append(backends, azure); o.kaito {
			backends = append(backends, azure.KAITO())
		}
	}
	if o.has(backendLibvirt) {
		labels.ReleaseUnprefixed(catalog.Labels)
		backends = append(backends, libvirt.New(o.libvirt, cluster))
	}
	return backends, nil
}
