package doctor

import (
	"context"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/shared/install/crds"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/version"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

const applyCRDs = "helm show crds CHART | kubectl apply --server-side --force-conflicts -f -"

func (c cluster) checkCRDs(ctx context.Context) []Finding {
	all, err := crds.All()
	if err != nil {
		return []Finding{unreadable("the plug-in's own CRDs", err)}
	}
	var findings []Finding
	var missing []string
	needed := lo.Filter(all, func(crd *apiextensionsv1.CustomResourceDefinition, _ int) bool { return c.needs(crd) })
	for _, want := range needed {
		live := &apiextensionsv1.CustomResourceDefinition{}
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(want), live); apierrors.IsNotFound(err) {
			missing = append(missing, want.Name)
		} else if err != nil {
			return append(findings, unreadable("the CRDs", err))
		} else {
			findings = append(findings, c.judgeCRD(live, want)...)
		}
	}
	if len(missing) > 0 {
		findings = append(findings, Fail.says("the cluster lacks %s", joinFirst(missing, ", ")).
			fix("install the chart or restart the controller; with manageCRDs=false, run %s", applyCRDs))
	}
	return orPass(findings, "%d CRDs are served, with every field that this plug-in knows", len(needed))
}

// needs reports whether a CRD must exist. NodePools and NodeClaims always must, and the others if the controller has switched them on.
func (c cluster) needs(crd *apiextensionsv1.CustomResourceDefinition) bool {
	switch {
	case crd.Name == crds.NodePools, crd.Name == crds.NodeClaims:
		return true
	case c.Snapshot == nil:
		return false
	case crd.Name == crds.CapacityBuffers:
		return c.Snapshot.Settings.FeatureGates.CapacityBuffer
	default:
		return slices.ContainsFunc(c.Snapshot.Platforms, func(p snapshot.Platform) bool {
			return p.ClassKind.Group == crd.Spec.Group && p.ClassKind.Kind == crd.Spec.Names.Kind
		})
	}
}

func (c cluster) judgeCRD(live, want *apiextensionsv1.CustomResourceDefinition) []Finding {
	lacks := crds.Lacks(live, want)
	outdated := Fail.says("%s is out of date, and lacks %s", live.Name, joinFirst(lacks, ", "))
	switch installer := crds.Installer(live); {
	case live.DeletionTimestamp != nil:
		return []Finding{Fail.says("%s is being deleted, and all of its objects with it", live.Name).
			fix("that cannot be undone; to keep the machines, though not their pods, annotate the controller's namespace with joiner.dev/hold")}
	case !apihelpers.IsCRDConditionTrue(live, apiextensionsv1.Established):
		return []Finding{Fail.says("%s is not established", live.Name).fix("kubectl describe crd %s says why", live.Name)}
	case len(lacks) == 0:
		return nil
	case c.Snapshot != nil && c.Snapshot.Controller != version.Version:
		return []Finding{Warn.says("%s lacks %s, which this plug-in (%s) knows and the controller (%s) may not", live.Name, joinFirst(lacks, ", "), version.Version, c.Snapshot.Controller).
			fix("run doctor with the plug-in of the controller's version")}
	case installer != "":
		return []Finding{outdated.fix("upgrade it through %s, which has marked it; if that no longer manages it, run %s", installer, applyCRDs)}
	default:
		return []Finding{outdated.fix("restart the controller, or run %s", applyCRDs)}
	}
}
