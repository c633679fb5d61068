package crds

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// whyKeep says why the cluster's definition must not be replaced by want, and is empty if it may be.
func whyKeep(live, want *apiextensionsv1.CustomResourceDefinition) string {
	if live.DeletionTimestamp != nil {
		return "it is being deleted"
	}
	if installer := Installer(live); installer != "" {
		return "it is managed by " + installer
	}
	for _, stored := range live.Status.StoredVersions {
		if served(want, stored) == nil {
			return fmt.Sprintf("objects may be stored as %s, which this build does not serve; migrate them, and remove that from status.storedVersions", stored)
		}
	}
	return whyNewer(live, want)
}

// whyNewer says why the cluster's definition may be newer than want. It compares the schemas as well as the version
// annotations, because Helm and kubectl write no such annotation and leave an old one in place.
func whyNewer(live, want *apiextensionsv1.CustomResourceDefinition) string {
	liveVersion, ownVersion := live.Annotations[v1alpha1.AnnotationCRDVersion], want.Annotations[v1alpha1.AnnotationCRDVersion]
	theirs, theirsDated := parseRelease(liveVersion)
	ours, oursDated := parseRelease(ownVersion)
	dated := theirsDated && oursDated
	lost, gains := Lacks(want, live), len(Lacks(live, want)) > 0
	switch {
	case dated && ours.before(theirs):
		return fmt.Sprintf("it is from %s, which is newer than %s", liveVersion, ownVersion)
	case dated && theirs.before(ours) && gains:
		return ""
	case len(lost) > 0:
		return "it may be newer, since this build lacks " + strings.Join(lost, ", ")
	case theirsDated && !oursDated && !gains:
		return fmt.Sprintf("it is from %s, and the build %s adds nothing to it", liveVersion, ownVersion)
	default:
		return ""
	}
}

// Installer names the tool that keeps a CRD up to date and would undo a change, or is empty if no tool does. Helm does not count for a CRD from a
// chart's crds folder, because Helm neither labels nor upgrades such a CRD.
func Installer(crd *apiextensionsv1.CustomResourceDefinition) string {
	switch labels := crd.Labels; {
	case crd.Annotations["meta.helm.sh/release-name"] != "":
		return "the Helm release " + crd.Annotations["meta.helm.sh/release-name"]
	case labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return "the Flux Kustomization " + labels["kustomize.toolkit.fluxcd.io/name"]
	case crd.Annotations["argocd.argoproj.io/tracking-id"] != "",
		slices.ContainsFunc(crd.ManagedFields, func(f metav1.ManagedFieldsEntry) bool { return strings.HasPrefix(f.Manager, "argocd-") }):
		return "Argo CD"
	case labels["kubernetes.azure.com/managedby"] != "":
		return "AKS"
	case labels["addonmanager.kubernetes.io/mode"] == "Reconcile":
		return "the add-on manager"
	case len(crd.OwnerReferences) > 0:
		return crd.OwnerReferences[0].Kind + " " + crd.OwnerReferences[0].Name
	default:
		return labels["app.kubernetes.io/managed-by"]
	}
}
