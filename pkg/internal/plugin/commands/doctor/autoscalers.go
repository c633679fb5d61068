package doctor

import (
	"cmp"
	"context"
	"path"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	clusterAutoscaler = "cluster-autoscaler"
	karpenter         = "karpenter"
	gpuProvisioner    = "gpu-provisioner"
	joiner            = "joiner"

	// heartbeat is how long after its last update a Lease or status ConfigMap counts as a sign that its autoscaler runs.
	heartbeat = 10 * time.Minute
)

// otherAutoscalers lists the autoscalers that conflict with Joiner, in the order in which doctor reports them.
var otherAutoscalers = []struct {
	name         string
	status       Status
	harm, remedy string
}{
	{joiner, Fail, "a second Joiner would act on the same claims", "helm uninstall one of the two, which deletes no machine"},
	{karpenter, Fail, "another Karpenter shares Joiner's CRDs, and starts nodes for the same pods",
		"remove it; for AKS's node auto-provisioning, run az aks update --node-provisioning-mode Manual"},
	{gpuProvisioner, Fail, "Joiner leaves KAITO's claims alone while gpu-provisioner runs, which also deletes pools with KAITO's labels that it does not know",
		"scale it to zero, as in docs/kaito.md"},
	{clusterAutoscaler, Warn, "the cluster autoscaler also starts a node for a pod that fits one of its pools",
		"turn it off, or keep it to pools whose taints Joiner's workloads do not tolerate"},
}

func (c cluster) checkAutoscalers(ctx context.Context) []Finding {
	var deployments appsv1.DeploymentList
	var leases coordinationv1.LeaseList
	var statuses corev1.ConfigMapList
	// An autoscaler in the platform's control plane has no Deployment here, and shows only by its Lease or its status ConfigMap.
	err := cmp.Or(c.Client.List(ctx, &deployments),
		c.Client.List(ctx, &leases, client.MatchingFields{metav1.ObjectNameField: "karpenter-leader-election"}),
		c.Client.List(ctx, &statuses, client.MatchingFields{metav1.ObjectNameField: "cluster-autoscaler-status"}))

	signs := map[string][]string{}
	for _, d := range deployments.Items {
		if name := program(d); lo.FromPtrOr(d.Spec.Replicas, 1) > 0 && (name != joiner || d.Namespace != c.Namespace && scalesOwnCluster(d)) {
			signs[name] = append(signs[name], "Deployment "+d.Namespace+"/"+d.Name)
		}
	}
	for _, lease := range leases.Items {
		if renewed := lease.Spec.RenewTime; renewed != nil && lo.FromPtr(lease.Spec.HolderIdentity) != "" && c.Clock.Since(renewed.Time) < heartbeat {
			signs[karpenter] = append(signs[karpenter], "Lease "+lease.Namespace+"/"+lease.Name)
		}
	}
	for _, status := range statuses.Items {
		updated, err := time.Parse("2006-01-02 15:04:05.999999999 -0700 MST", status.Annotations["cluster-autoscaler.kubernetes.io/last-updated"])
		if err != nil || c.Clock.Since(updated) < heartbeat {
			signs[clusterAutoscaler] = append(signs[clusterAutoscaler], "ConfigMap "+status.Namespace+"/"+status.Name)
		}
	}

	var findings []Finding
	for _, other := range otherAutoscalers {
		if seen := signs[other.name]; len(seen) > 0 {
			findings = append(findings, other.status.says("%s: %s", joinFirst(seen, ", "), other.harm).fix("%s", other.remedy))
		}
	}
	switch _, mapErr := c.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: "karpenter.azure.com", Kind: "AKSNodeClass"}); {
	case mapErr == nil && len(signs[karpenter]) == 0:
		findings = append(findings, Warn.says("the cluster serves AKSNodeClass, so AKS's node auto-provisioning or Azure's Karpenter is or was on").
			fix("make sure that az aks show gives nodeProvisioningProfile.mode as Manual"))
	case !meta.IsNoMatchError(mapErr):
		err = cmp.Or(err, mapErr)
	}
	if err != nil {
		findings = append(findings, unreadable("all that would show another autoscaler", err))
	}
	return orPass(findings, "there is no sign of the cluster autoscaler, another Karpenter, node auto-provisioning or gpu-provisioner")
}

// program names the autoscaler that a Deployment runs, if any. Images count before labels, since gpu-provisioner's chart derives from Karpenter's.
func program(d appsv1.Deployment) string {
	var names []string
	for _, container := range d.Spec.Template.Spec.Containers {
		repository, _, _ := strings.Cut(container.Image, "@")
		name, _, _ := strings.Cut(path.Base(repository), ":")
		// Karpenter's images are all named controller, so the path segment before that name identifies the program.
		names = append(names, lo.Ternary(name == "controller", path.Base(path.Dir(repository)), name))
	}
	for _, name := range append(names, d.Labels[nameLabel], d.Name) {
		switch {
		case name == karpenter, name == gpuProvisioner:
			return name
		case strings.HasSuffix(name, clusterAutoscaler):
			return clusterAutoscaler
		}
	}
	// Another program may be called joiner too, so only the chart's label identifies Joiner.
	return lo.Ternary(d.Labels[nameLabel] == joiner, joiner, "")
}
