package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// public is a fake reader of the ConfigMaps in kube-public. Reading a ConfigMap that has no data fails.
type public struct {
	client.Reader
	data map[string]map[string]string
}

func (p public) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	data, exists := p.data[key.Name]
	if !exists || key.Namespace != metav1.NamespacePublic {
		return apierrors.NewNotFound(corev1.Resource("configmaps"), key.Name)
	} else if data == nil {
		return errors.New("timed out")
	}
	obj.(*corev1.ConfigMap).Data = data
	return nil
}

func TestDiscover(t *testing.T) {
	type configMaps = map[string]map[string]string
	info := func(server, ca string) map[string]string {
		config := clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{"": {Server: server, CertificateAuthorityData: []byte(ca)}}}
		return map[string]string{"kubeconfig": string(ok(clientcmd.Write(config)))}
	}
	root := map[string]string{"ca.crt": nextCA.pem}
	withInfo := func(data map[string]string) configMaps {
		return configMaps{"cluster-info": data, "kube-root-ca.crt": root}
	}
	kubeadm, k3s := withInfo(info("https://API.example/", oldCA.pem)), configMaps{"kube-root-ca.crt": root}
	for name, tc := range map[string]struct {
		cluster  configMaps
		endpoint string
		want     Cluster
		err      string
	}{
		"kubeadm":            {cluster: kubeadm, want: Cluster{"https://api.example:443", []byte(oldCA.pem)}},
		"another endpoint":   {cluster: kubeadm, endpoint: "https://[FD00:0::1]:6443", want: Cluster{"https://[fd00::1]:6443", []byte(oldCA.pem)}},
		"k3s":                {cluster: k3s, endpoint: "https://a:6443", want: Cluster{"https://a:6443", []byte(nextCA.pem)}},
		"no CA in the info":  {cluster: withInfo(info("https://a:1", "")), want: Cluster{"https://a:1", []byte(nextCA.pem)}},
		"no endpoint":        {cluster: k3s, err: "set spec.join.endpoint"},
		"no CA":              {endpoint: "https://a", err: "reading the ConfigMap kube-public/kube-root-ca.crt"},
		"a spoilt CA":        {cluster: withInfo(info("https://a", "x")), err: "CA from the ConfigMap kube-public/cluster-info"},
		"a spoilt info":      {cluster: withInfo(map[string]string{"kubeconfig": "{"}), err: "parsing the kubeconfig"},
		"an empty info":      {cluster: withInfo(map[string]string{}), err: "has 0 clusters"},
		"an unreadable info": {cluster: withInfo(nil), endpoint: "https://a", err: "timed out"},
		"no TLS":             {cluster: kubeadm, endpoint: "http://a", err: "must have the form"},
		"a password":         {cluster: kubeadm, endpoint: "https://me:" + testSecret + "@a", err: "must have the form"},
		"no such port":       {cluster: kubeadm, endpoint: "https://a:66443", err: "port 66443 is not from 1 to 65535"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Discover(t.Context(), public{data: tc.cluster}, tc.endpoint)
			if equal(t, "the cluster", got, tc.want); tc.err == "" {
				must(t, err)
			} else if wantError(t, err, tc.err); strings.Contains(fmt.Sprint(err), testSecret) {
				t.Errorf("the password is in %v", err)
			}
		})
	}
}

// The fingerprint is stored with each machine, so changing its format would make every node drift.
func TestFingerprintIsStable(t *testing.T) {
	equal(t, "the stamp", Cluster{"https://a:6443", []byte(oldCA.pem + nextCA.pem)}.Fingerprint(), "v1-b4ea7c301b6f-7e22d325d879.a4104f4d4bbb")
}

func TestDrift(t *testing.T) {
	with := func(cas ...string) Cluster { return Cluster{"https://a:443", []byte(strings.Join(cas, ""))} }
	old, next := oldCA.pem, nextCA.pem
	for name, tc := range map[string]struct {
		stamp string
		now   Cluster
		want  string
	}{
		"the same":              {with(old).Fingerprint(), with(old), ""},
		"another spelling":      {with(old, next).Fingerprint(), Cluster{"https://A/", []byte("# both\n" + next + old + old)}, ""},
		"another endpoint":      {with(old).Fingerprint(), Cluster{"https://a:6443", []byte(old)}, ReasonEndpointDrifted},
		"another CA":            {with(old).Fingerprint(), with(next), ReasonCADrifted},
		"a rotation begins":     {with(old).Fingerprint(), with(old, next), ReasonCADrifted},
		"a rotation ends":       {with(old, next).Fingerprint(), with(next), ""},
		"no stamp":              {"", with(old), ""},
		"a later release's":     {"v2" + with(next).Fingerprint()[2:], with(old), ""},
		"an unreadable cluster": {with(old).Fingerprint(), Cluster{}, ""},
	} {
		reason, _ := tc.now.Drift(tc.stamp)
		equal(t, name, reason, tc.want)
	}
}
