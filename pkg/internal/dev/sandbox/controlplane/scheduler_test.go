package controlplane

import "testing"

func TestASchedulerConfigurationLeadsToTheSandboxAlone(t *testing.T) {
	const (
		kind = "kind: KubeSchedulerConfiguration\nprofiles: [{schedulerName: own}]\n"
		ours = `{"clientConnection":{"burst":400,"kubeconfig":"/sandbox","qps":200},"kind":"KubeSchedulerConfiguration","profiles":[{"schedulerName":"own"}]}`
	)
	for given, want := range map[string]string{
		kind: ours,
		kind + "clientConnection: {kubeconfig: /production}": ours,

		"":          "",
		"kind: Pod": "",
		"[1]":       "",
	} {
		if got, err := withConnection([]byte(given), "/sandbox"); string(got) != want || (err == nil) != (want != "") {
			t.Errorf("%q became %s, %v; want %q", given, got, err, want)
		}
	}
}
