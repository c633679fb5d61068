package offerings

import (
	"cmp"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Requester is a NodePool or NodeClaim that wants a machine.
type Requester struct {
	// Requirements narrow the choice. Adding to them opts in to nothing.
	Requirements scheduling.Requirements
	// Requests must fit in what the node has for pods.
	Requests corev1.ResourceList

	declared scheduling.Requirements
	taints   []corev1.Taint
	// labels will be on the Node, whatever its size.
	labels map[string]string
	// pool names the NodePool whose limits apply, if any do.
	pool string
	// name and template tie a refusal to one pool, until that is edited.
	name, template string
	// seed spreads claims over zones of equal price.
	seed string
	// created is zero for a pool.
	created time.Time
}

// ForNodePool describes any claim that the pool could make.
func ForNodePool(pool *karpv1.NodePool) Requester {
	template := pool.Spec.Template
	c := newRequester(template.Spec.Requirements, template.Labels, template.Spec.Taints)
	c.name, c.template = pool.Name, pool.Annotations[karpv1.NodePoolHashAnnotationKey]
	c.labels, c.pool = template.Labels, limitedPool(pool)
	return c
}

// ForPod describes a claim that the pool could make for a pod with these tolerations and this selector.
// It returns false if the pool is not meant for the pod. The caller sets the requests.
func ForPod(pool *karpv1.NodePool, pod *corev1.Pod, selector scheduling.Requirements) (Requester, bool) {
	c, spec := ForNodePool(pool), pool.Spec.Template.Spec
	c.Requirements.Add(scheduling.NewLabelRequirements(map[string]string{
		karpv1.NodePoolLabelKey: pool.Name, karpv1.NodeClassLabelKey(spec.NodeClassRef.GroupKind()): spec.NodeClassRef.Name,
	}).Values()...)
	taints := lo.Reject(spec.Taints, func(t corev1.Taint, _ int) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
	if pool.Spec.Replicas != nil || scheduling.Taints(taints).ToleratesPod(pod) != nil || !c.Requirements.IsCompatible(selector, scheduling.AllowUndefinedWellKnownLabels) {
		return Requester{}, false
	}
	c.Requirements.Add(selector.Values()...)
	return c, true
}

// limitedPool is empty for a static pool, whose normal state may be at its limit. Its claims are checked all the same.
func limitedPool(pool *karpv1.NodePool) string {
	return lo.Ternary(len(pool.Spec.Limits) > 0 && pool.Spec.Replicas == nil, pool.Name, "")
}

// WithoutLimits describes the same consumer in a NodePool that has room.
func (c Requester) WithoutLimits() Requester {
	c.pool = ""
	return c
}

// ForNodeClaim describes a claim as it stands. Once it has the labels of an offering, no other fits.
func ForNodeClaim(claim *karpv1.NodeClaim) Requester {
	return forClaim(claim, claim.Labels)
}

// ForSuccessor describes a new claim with the same spec.
func ForSuccessor(claim *karpv1.NodeClaim) Requester {
	return forClaim(claim, nil)
}

func forClaim(claim *karpv1.NodeClaim, labels map[string]string) Requester {
	c := newRequester(claim.Spec.Requirements, labels, claim.Spec.Taints)
	c.Requests = claim.Spec.Resources.Requests
	c.labels, c.pool = claim.Labels, claim.Labels[karpv1.NodePoolLabelKey]
	kind := backend.KindOf(claim)
	if kind.NoNodePool() {
		c.pool = ""
	}
	if len(kind.IgnoredRequests) > 0 {
		c.Requests = lo.OmitByKeys(c.Requests, kind.IgnoredRequests)
	}
	// All of KAITO's claims name one NodePool, and one Workspace's failure must not hold up another.
	c.name = cmp.Or(backend.RecreatedFor(claim), claim.Labels[karpv1.NodePoolLabelKey], string(claim.UID))
	c.template, c.seed = claim.Annotations[karpv1.NodePoolHashAnnotationKey], string(claim.UID)
	for _, k := range backend.Kinds() {
		if k.ZoneGroup != nil {
			c.seed = cmp.Or(k.ZoneGroup(claim.Labels), c.seed)
		}
	}
	c.created = claim.CreationTimestamp.Time
	return c
}

func newRequester(selectors []karpv1.NodeSelectorRequirementWithMinValues, labels map[string]string, taints []corev1.Taint) Requester {
	declared := scheduling.NewNodeSelectorRequirementsWithMinValues(selectors...)
	declared.Add(scheduling.NewLabelRequirements(labels).Values()...)
	return Requester{Requirements: scheduling.NewRequirements(declared.Values()...), declared: declared, taints: taints}
}

// names reports whether the consumer asks for the value in so many words.
func (c Requester) names(key, value string) bool {
	r, ok := c.declared[key]
	return ok && r.Operator() == corev1.NodeSelectorOpIn && r.Has(value)
}

// allows reports whether the consumer has a requirement on the key, and the value meets it.
func (c Requester) allows(key, value string) bool {
	r, ok := c.declared[key]
	return ok && r.Has(value)
}
