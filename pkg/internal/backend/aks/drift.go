package aks

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// Settings implements backend.Catalog.
func (b *Backend) Settings(class backend.NodeClass) any {
	spec := *specOf(class)
	spec.Tags, spec.SubnetID, spec.PodSubnetID, spec.NodeImageVersion = nil, "", "", ""
	// A subnet has one mode, so a node that is on the right subnet has the right mode.
	spec.PodIPAllocationMode = ""
	if spec.GPU != nil {
		// These speak of single sizes, and must not replace the nodes of all.
		spec.GPU = new(*spec.GPU)
		spec.GPU.Sizes, spec.GPU.AllowGRIDSizes = nil, false
	}
	return spec
}

// Drift implements backend.Catalog.
func (b *Backend) Drift(class backend.NodeClass, m backend.Machine) (backend.Drift, error) {
	c := b.cluster.get()
	switch {
	case c.err != nil:
		return backend.Drift{}, c.err
	case !c.known:
		return backend.Drift{}, errors.New("the cluster has not been read")
	case c.value.DeletionFreeze != "":
		// An upgrade moves the control plane first, and will get to the pools by itself.
		return backend.Drift{}, errors.New(c.value.DeletionFreeze)
	}
	differs := func(reason, field, from, to string) (backend.Drift, error) {
		return backend.Drift{Reason: reason, Detail: fmt.Sprintf("%s: %s -> %s", field, cmp.Or(from, "unset"), to)}, nil
	}
	inherited := b.inherited(class)
	moved := func(has, wanted string, named v1alpha1.SubnetID) bool {
		// With no subnet wanted, AKS picks one, and whichever it reports is right.
		if wanted == "" || strings.EqualFold(has, wanted) {
			return false
		}
		// Until its defaults are pinned, the class has only what the system pools happen to show.
		return named != "" || inherited != nil && countID(inherited.OtherSubnetIDs, has) == 0
	}
	switch p := b.profileOf(class, c.value, b.cfg.Mode); {
	case m.UpgradeFailed:
		// The pool may show the new image already, though its node never got it.
		return backend.Drift{Reason: "UpgradeFailed", Detail: "AKS could not drain the node for an upgrade"}, nil
	case moved(m.Build.Subnet, p.Subnet, p.SubnetID):
		return differs("SubnetDrifted", "subnetID", m.Build.Subnet, p.Subnet)
	case moved(m.Build.PodSubnet, p.PodSubnet, p.PodSubnetID):
		return differs("SubnetDrifted", "podSubnetID", m.Build.PodSubnet, p.PodSubnet)
	case catalog.Older(m.Build.KubernetesVersion, c.value.Version) && b.fleet.obtainable(c.value.Version):
		return differs("KubernetesVersionDrifted", "Kubernetes version", m.Build.KubernetesVersion, c.value.Version)
	case m.Build.Image == "":
		return backend.Drift{}, nil
	case p.NodeImageVersion != "":
		// A node is replaced only if a new one would get the image.
		if m.Build.Image == p.NodeImageVersion || p.Mode != catalog.ModeMachines || b.fleet.ignores(p.NodeImageVersion) {
			return backend.Drift{}, nil
		}
		return differs("ImageDrifted", "node image", m.Build.Image, p.NodeImageVersion)
	}
	if m.ID == "" {
		// This is the record of a machine that failed and has gone. A newer image is a reason to try again.
		b.watchImage(m.Build.Image)
	}
	images := b.images.get()
	latest, known := images.value[imageFamily(m.Build.Image)]
	switch {
	case images.err != nil:
		return backend.Drift{}, images.err
	case !known:
		return backend.Drift{}, errors.New("the latest node image has not been read")
	case olderImage(m.Build.Image, latest) && b.fleet.obtainable(latest):
		return differs("ImageDrifted", "node image", m.Build.Image, latest)
	default:
		return backend.Drift{}, nil
	}
}
