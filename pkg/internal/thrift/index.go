// Package thrift leaves out work that changes no outcome, in the Kubernetes client, the logger and some of core's controllers.
package thrift

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// ClaimUIDField names the index of Nodes by ClaimUID.
const ClaimUIDField = "metadata.labels.nodeclaim-uid"

// ClaimUID is the label that ties a Node to its claim.
func ClaimUID(node client.Object) string { return node.GetLabels()[v1alpha1.LabelNodeClaimUID] }

// Indexed returns a client that finds a claim's Nodes in the index ClaimUIDField. A cache tries a label selector
// on every Node, and callers cannot name the index, because some of their readers are not caches.
func Indexed(cached client.Client) client.Client { return indexed{cached} }

type indexed struct{ client.Client }

func (c indexed) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if _, nodes := list.(*corev1.NodeList); nodes {
		if o := new(client.ListOptions).ApplyOptions(opts); o.LabelSelector != nil && o.FieldSelector == nil {
			if uid, exact := o.LabelSelector.RequiresExactMatch(v1alpha1.LabelNodeClaimUID); exact {
				return c.Client.List(ctx, list, o, client.MatchingFields{ClaimUIDField: uid})
			}
		}
	}
	return c.Client.List(ctx, list, opts...)
}
