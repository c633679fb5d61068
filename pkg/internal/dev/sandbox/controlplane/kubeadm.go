package controlplane

import (
	"context"
	"crypto/tls"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/kubebin"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

const (
	// servicePort is the port of the Service "kubernetes". The API server itself listens on it, so pods need no kube-proxy.
	servicePort = 443
	// kubeletClient is the user name with which the API server calls kubelets.
	kubeletClient = "kube-apiserver-kubelet-client"

	kubeadmConfigFile = "kubeadm.yaml"
	pkiFolder         = "pki"
)

//go:embed kubeadm.yaml.tmpl
var kubeadmConfig string

// nodeControllers are the additional loops of kube-controller-manager that real nodes need to join.
var nodeControllers = []string{
	"certificatesigningrequest-approving-controller",
	"certificatesigningrequest-signing-controller",
	"root-ca-certificate-publisher-controller",
}

// Kubeadm is the profile for real kubelets. It runs phases of "kubeadm init" to create the certificates and all that
// "kubeadm join" reads. The API server listens on every address, so the caller must be in a network namespace of its own.
type Kubeadm struct {
	Binary string
	// Address is where nodes reach the API server.
	Address netip.Addr
}

func (k *Kubeadm) certificate(ctx context.Context, dir workdir.Dir) (Certificate, error) {
	var config strings.Builder
	err := template.Must(template.New("").Parse(kubeadmConfig)).Execute(&config, map[string]string{
		"Address": k.Address.String(), "Port": fmt.Sprint(servicePort), "Services": serviceRange,
		"Version": kubebin.Version, "PKI": dir.Run(pkiFolder),
	})
	if err := errors.Join(err, os.WriteFile(dir.Run(kubeadmConfigFile), []byte(config.String()), 0o600)); err != nil {
		return Certificate{}, err
	}
	if err := k.phase(ctx, dir, "certs", "all"); err != nil {
		return Certificate{}, err
	}
	pair, pairErr := tls.LoadX509KeyPair(dir.Run(pkiFolder, "apiserver.crt"), dir.Run(pkiFolder, "apiserver.key"))
	ca, caErr := os.ReadFile(dir.Run(pkiFolder, "ca.crt"))
	return Certificate{TLS: pair, CA: ca, CAFile: dir.Run(pkiFolder, "ca.crt")}, errors.Join(pairErr, caErr)
}

func (k *Kubeadm) startAPIServer(ctx context.Context, c *ControlPlane) error {
	dir := c.config.Dir
	err := c.startAPIServer(ctx, servicePort,
		"--advertise-address="+k.Address.String(),
		"--tls-cert-file="+dir.Run(pkiFolder, "apiserver.crt"),
		"--tls-private-key-file="+dir.Run(pkiFolder, "apiserver.key"),
		"--client-ca-file="+dir.Run(pkiFolder, "ca.crt"),
		"--kubelet-client-certificate="+dir.Run(pkiFolder, "apiserver-kubelet-client.crt"),
		"--kubelet-client-key="+dir.Run(pkiFolder, "apiserver-kubelet-client.key"),
		"--kubelet-preferred-address-types=InternalIP",
		"--enable-bootstrap-token-auth",
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction")
	if err != nil {
		return err
	}
	return k.admitNodes(ctx, c)
}

func (k *Kubeadm) admitNodes(ctx context.Context, c *ControlPlane) error {
	dir := c.config.Dir
	// kubeadm copies this file's server into cluster-info.
	kubeconfig := dir.Run("kubeadm.kubeconfig")
	if err := c.WriteKubeconfig(kubeconfig, Platform, "https://"+netip.AddrPortFrom(k.Address, servicePort).String()); err != nil {
		return err
	}
	for _, phase := range [][]string{{"upload-config", "all"}, {"bootstrap-token", "--skip-token-print"}} {
		if err := k.phase(ctx, dir, append(phase, "--kubeconfig="+kubeconfig)...); err != nil {
			return err
		}
	}
	kube, err := client.New(c.Config(Platform), client.Options{})
	if err != nil {
		return err
	}
	return errors.Join(
		// kubeadm always creates a bootstrap token. Delete it, so that a node can join only with a token from Joiner.
		kube.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace(metav1.NamespaceSystem),
			client.MatchingFields{"type": string(corev1.SecretTypeBootstrapToken)}),
		// The API server needs this binding for "kubectl logs" and "kubectl exec".
		kube.Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: kubeletClient},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:kubelet-api-admin"},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: kubeletClient}},
		}))
}

func (k *Kubeadm) managerArgs(dir workdir.Dir) []string {
	return []string{
		"--controllers=" + strings.Join(slices.Concat(controllers, nodeControllers), ","),
		"--cluster-signing-cert-file=" + dir.Run(pkiFolder, "ca.crt"),
		"--cluster-signing-key-file=" + dir.Run(pkiFolder, "ca.key"),
		"--root-ca-file=" + dir.Run(pkiFolder, "ca.crt"),
		"--node-monitor-grace-period=2m", // An emulated CPU on a busy machine misses heartbeats.
	}
}

func (k *Kubeadm) phase(ctx context.Context, dir workdir.Dir, args ...string) error {
	kubeadm, err := process.Start(process.Spec{
		Path: k.Binary,
		Args: slices.Concat([]string{"init", "phase"}, args, []string{"--config=" + dir.Run(kubeadmConfigFile)}),
		Log:  dir.Log("kubeadm"),
	})
	if err != nil {
		return err
	}
	return kubeadm.Wait(ctx)
}
