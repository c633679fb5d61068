package bootstrap

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

const (
	wantReserved = "cpu=90m,ephemeral-storage=1Gi,memory=323Mi"
	wantEviction = "memory.available<100Mi,nodefs.available<1896Mi,imagefs.available<1896Mi,nodefs.inodesFree<5%,imagefs.inodesFree<5%"
	wantLabels   = "team=no,topology.kubernetes.io/zone=rack-1"
	wantTaints   = "gpu=1e3:NoSchedule,karpenter.sh/unregistered:NoExecute"
)

func wantKubeconfig(t *testing.T, text string, c Cluster) {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(text))
	must(t, err)
	equal(t, "the kubeconfig", []string{config.Host, string(config.CAData), config.BearerToken}, []string{c.Endpoint, string(c.CA), testToken})
	equal(t, "insecure", config.Insecure, false)
}

func TestKubeadm(t *testing.T) {
	in, g := newInput(), newGuest(t)
	in.cluster = Cluster{Endpoint: "https://it's;$(false):6443", CA: []byte(hostile + oldCA.pem)}
	g.program("kubeadm", `cp -p "$3" /var/lib/joiner-join/bootstrap.kubeconfig "$SEEN"
		mkdir -p /etc/kubernetes
		cp /var/lib/joiner-join/bootstrap.kubeconfig /etc/kubernetes/bootstrap-kubelet.conf`)
	g.mustJoin(in)

	equal(t, "the calls", g.saw("calls"), "systemctl enable --no-reload kubelet\nkubeadm join --config var/lib/joiner-join/kubeadm.yaml\nsync\n")
	wantKubeconfig(t, g.saw("bootstrap.kubeconfig"), in.cluster)
	g.wantPrivate("bootstrap.kubeconfig")
	equalYAML(t, "kubeadm's configuration", g.saw("kubeadm.yaml"), `
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {file: {kubeConfigPath: var/lib/joiner-join/bootstrap.kubeconfig}}
skipPhases: [preflight]
nodeRegistration:
  name: gpu-1
  taints: [{key: gpu, value: "1e3", effect: NoSchedule}, {key: karpenter.sh/unregistered, effect: NoExecute}]
  kubeletExtraArgs:
  - {name: provider-id, value: "libvirt://gpu-1"}
  - {name: node-ip, value: 192.0.2.9}
  - {name: node-labels, value: "`+wantLabels+`"}
  - {name: max-pods, value: "110"}
  - {name: kube-reserved, value: "`+wantReserved+`"}
  - {name: eviction-hard, value: "`+wantEviction+`"}`)
}

func TestRetries(t *testing.T) {
	for name, tc := range map[string]struct {
		kubeadm  string
		attempts int
		lastLine string
	}{
		"until it works":          {`[ "$(cat "$SEEN/now")" -gt 1999999990 ]`, 2, "joiner: joined"},
		"until the token expires": {"false", 4, "joiner: the join failed, and its token has expired"},
		"not once the kubelet has its certificate": {
			"mkdir -p /var/lib/kubelet/pki; echo x >/var/lib/kubelet/pki/kubelet-client-current.pem; false", 1, "joiner: joined",
		},
	} {
		g := newGuest(t)
		g.program("kubeadm", tc.kubeadm)
		out, err := g.join(newInput())
		attempts := strings.Count(g.saw("calls"), "kubeadm join")
		if attempts != tc.attempts || !strings.HasSuffix(out, tc.lastLine+"\n") || (err == nil) != (tc.lastLine == "joiner: joined") {
			t.Errorf("%s: %d attempts gave %v:\n%s", name, attempts, err, out)
		}
	}
}

func TestK3s(t *testing.T) {
	in, g := newInput(), newGuest(t)
	in.join = &v1alpha1.Join{Method: v1alpha1.JoinK3s}
	g.program("systemctl", `cp -p /etc/rancher/k3s/joiner-token /etc/rancher/k3s/config.yaml.d/* "$SEEN"`)
	g.mustJoin(in)

	pin := fmt.Sprintf("K10%x::", sha256.Sum256([]byte(oldCA.pem)))
	equal(t, "the calls", g.saw("calls"), "systemctl enable --now k3s-agent\nsync\n")
	equal(t, "the token", g.saw("joiner-token"), pin+testToken)
	g.wantPrivate("joiner-token")
	equal(t, "the token after the join", string(ok(os.ReadFile(filepath.Join(g.root, k3sTokenPath)))), pin+"abc123.0000000000000000")
	equalYAML(t, "the configuration", g.saw("90-joiner.yaml"), `
server: https://192.0.2.1:6443
token-file: etc/rancher/k3s/joiner-token
node-name: gpu-1
node-ip: 192.0.2.9
node-label+: [`+wantLabels+`]
node-taint+: [`+wantTaints+`]
kubelet-arg+: ["provider-id=libvirt://gpu-1", max-pods=110, "kube-reserved=`+wantReserved+`", "eviction-hard=`+wantEviction+`"]`)
}

func TestK3sPinsTheRootOfAChain(t *testing.T) {
	middle := newCA("middle", oldCA)
	server := newCA("server", middle)
	equal(t, "a chain", k3sPinned([]byte(server.pem+middle.pem+nextCA.pem+oldCA.pem)), oldCA.cert.Raw)
	equal(t, "two roots", string(k3sPinned([]byte(oldCA.pem+nextCA.pem))), oldCA.pem+nextCA.pem)
}

func TestTemplateValuesAreWholeWords(t *testing.T) {
	in := newInput()
	in.cluster = Cluster{Endpoint: "https://it's;$(false):6443", CA: []byte(hostile + oldCA.pem)}
	ca := string(in.cluster.CA)
	flags := []string{
		"--provider-id=libvirt://gpu-1", "--node-ip=192.0.2.9", "--node-labels=" + wantLabels, "--max-pods=110",
		"--kube-reserved=" + wantReserved, "--eviction-hard=" + wantEviction, "--register-with-taints=" + wantTaints,
	}
	for text, want := range map[string][]string{
		"--name={{.Name}} {{.ProviderID}} {{.NodeIP}}":           {"--name=gpu-1", "libvirt://gpu-1", "192.0.2.9"},
		"{{.Endpoint}} {{.CA}} {{.Token}}":                       {in.cluster.Endpoint, ca, testToken},
		`{{printf "%s" .CA}} {{slice .Endpoint 8 13}}`:           {ca, "it's;"},
		`"$(cat {{.TokenFile}})" "$(cat {{.CAFile}})"`:           {testToken, strings.TrimSpace(ca)},
		"{{.Labels}} {{.Taints}}":                                {wantLabels, wantTaints},
		`{{.Labels.team}} {{.Labels.x}} {{index .Labels "y"}}`:   {"no", "", ""},
		"{{range $k, $v := .Labels}}{{$k}}:{{$v}} {{end}}":       {"team:no", "topology.kubernetes.io/zone:rack-1"},
		"{{.KubeletArgs}}":                                       flags,
		"{{range .KubeletArgs}}{{.}} {{end}}":                    flags,
		`"{{raw .Name}} {{raw .Labels}}" "{{raw .KubeletArgs}}"`: {"gpu-1 " + wantLabels, strings.Join(flags, " ")},
	} {
		g := newGuest(t)
		in.join = customJoin(`printf '%s\0' ` + text + ` >"$SEEN/words"`)
		must(t, Check(in.join, ""))
		g.mustJoin(in)
		equal(t, text, strings.Split(g.saw("words"), "\x00"), append(want, ""))
	}
}

func TestTemplateRunsAsWritten(t *testing.T) {
	text := strings.ReplaceAll(hostile, "{{.Token}}", "")
	for name, tc := range map[string]struct{ template, want string }{
		"hostile text":                       {"cat >\"$SEEN/out\" <<'END'\n" + text + "END\n", text},
		"from Windows":                       {"\ufeff\r\n#!/bin/sh\r\nfalse\r\necho {{.Name}} >\"$SEEN/out\"\r\n", "gpu-1\n"},
		"stops at a failure, and runs again": {`echo x >>"$SEEN/out"; [ "$(date)" -gt 1999999990 ]; echo y >>"$SEEN/out"`, "x\nx\ny\n"},
		"with DHCP":                          {`echo {{if .NodeIP}}static{{else}}dhcp{{end}} >"$SEEN/out"`, "dhcp\n"},
	} {
		in, g := newInput(), newGuest(t)
		in.join, in.node.Address = customJoin(tc.template), netip.Prefix{}
		g.mustJoin(in)
		equal(t, name, g.saw("out"), tc.want)
	}
}

func TestTemplateKubeconfig(t *testing.T) {
	in, g := newInput(), newGuest(t)
	in.join = customJoin(`cp -p {{.Kubeconfig}} "$SEEN/kubeconfig"`)
	g.mustJoin(in)
	wantKubeconfig(t, g.saw("kubeconfig"), in.cluster)
	g.wantPrivate("kubeconfig")
}

func TestBadTemplates(t *testing.T) {
	for template, want := range map[string]string{
		"true\n{{.Name":                              "join.template: line 2: unclosed action",
		"\n\n{{.Host}}":                              "join.template: line 3:2: at <.Host>: can't evaluate field Host",
		"{{quote .Name}}":                            `join.template: line 1: function "quote" not defined`,
		"{{if .NodeIP}}{{.A}}{{end}} true":           "can't evaluate field A",
		"{{if .NodeIP}}true{{else}}{{.B}}{{end}}":    "can't evaluate field B",
		" {{/* nothing */}}\n":                       "join.template: gives an empty script",
		"#!/bin/sh\rtrue\r":                          "join.template: line 1: has a carriage return without a line feed",
		"true\n\x00":                                 "join.template: line 2: is not UTF-8 text",
		"{{range 1000000000}}{{$.Name}}{{end}} true": "join.template: gives a script of more than 256 KiB",
	} {
		wantError(t, Check(customJoin(template), ""), want)
	}
	wantError(t, Check(&v1alpha1.Join{Method: "rke2"}, ""), `join.method: "rke2" is none of`)
	must(t, Check(customJoin("echo {{slice .Name 0 12}}"), ""))
}

func TestTemplateErrorsHoldNoSecret(t *testing.T) {
	for _, template := range []string{
		"{{range .Token}}{{end}}",
		"{{range slice .Token 8 20}}{{end}}",
		`{{range printf "%x" (raw .Token)}}{{end}}`,
		"{{call .Token}}",
		`{{if gt (slice .Token 7) "a"}}{{range .Token}}{{end}}{{end}} true`,
	} {
		in := newInput()
		in.join = customJoin(template)
		_, err := in.seed()
		wantError(t, err, "join.template: ")
		if text := fmt.Sprint(err); strings.Contains(text, "s3cr") || strings.Contains(text, fmt.Sprintf("%x", "s3cr")) {
			t.Errorf("%s gave %v", template, err)
		}
	}
}
