package manifests

import "testing"

func TestParse(t *testing.T) {
	const account = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: a, namespace: b}\n"
	const role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: c}\n"
	for _, tc := range []struct {
		name, documents string
		// objects is 0 where an error is wanted.
		objects int
	}{
		{"comments and empty documents", "# generated\n---\n" + role + "---\n---\n" + account, 2},
		{"no ServiceAccount", role, 0},
		{"not YAML", account + "---\n{", 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			objects, got, err := parse([]byte(tc.documents))
			if len(objects) != tc.objects || (err == nil) != (tc.objects > 0) || err == nil && got.String() != "b/a" {
				t.Errorf("got %d objects, account %s, %v", len(objects), got, err)
			}
		})
	}
}

// Users install the chart on a sandbox under its usual names, so the sandbox's own RBAC must not take them.
func TestRBACLeavesTheChartsNamesFree(t *testing.T) {
	for _, rbac := range []RBAC{AKS, Libvirt} {
		objects, account, err := parse(rbac)
		if err != nil {
			t.Fatal(err)
		}
		if account.Namespace == "joiner-system" || account.Namespace == "kube-system" {
			t.Errorf("the ServiceAccount is %s", account)
		}
		for _, object := range objects {
			if object.GetName() == "joiner" {
				t.Errorf("a %s is named joiner", object.GetKind())
			}
		}
	}
}
