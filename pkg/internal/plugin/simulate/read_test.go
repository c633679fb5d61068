package simulate

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/yaml"
)

// listRecorder is an empty cluster that notes each "group/resource" that is listed.
type listRecorder struct {
	client.Reader
	listed []string
}

func (r *listRecorder) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	gvk, err := apiutil.GVKForObject(list, scheme.Scheme)
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	r.listed = append(r.listed, resource.Group+"/"+resource.Resource)
	return err
}

func TestTheManualGrantsWhatIsRead(t *testing.T) {
	_, text, _ := strings.Cut(string(lo.Must(os.ReadFile("../../../../docs/plan.md"))), "```yaml\n")
	text, _, _ = strings.Cut(text, "```")
	var role rbacv1.ClusterRole
	lo.Must0(yaml.Unmarshal([]byte(text), &role))
	var granted []string
	for _, rule := range role.Rules {
		for _, resource := range rule.Resources {
			if len(rule.ResourceNames) == 0 && slices.Contains(rule.Verbs, "list") {
				granted = append(granted, rule.APIGroups[0]+"/"+resource)
			}
		}
	}
	var cluster listRecorder
	lo.Must(Read(t.Context(), &cluster))
	if lacking, spare := lo.Difference(cluster.listed, granted); len(lacking)+len(spare) > 0 {
		t.Errorf("the role lacks %q, and need not have %q", lacking, spare)
	}
}
