package bootstrap

import (
	corev1 "k8s.io/api/core/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
)

const (
	kubeconfigPath = workDir + "/bootstrap.kubeconfig"
	kubeadmPath    = workDir + "/kubeadm.yaml"
	// kubeletCertPath exists once the kubelet has its own client certificate, and so no longer needs the token.
	kubeletCertPath = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// joinConfiguration has the fields of kubeadm's JoinConfiguration that Joiner sets. The full type is only in k8s.io/kubernetes.
type joinConfiguration struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Discovery  struct {
		File struct {
			KubeConfigPath string `json:"kubeConfigPath"`
		} `json:"file"`
	} `json:"discovery"`
	NodeRegistration struct {
		Name             string         `json:"name"`
		Taints           []corev1.Taint `json:"taints,omitempty"`
		KubeletExtraArgs []flag         `json:"kubeletExtraArgs"`
	} `json:"nodeRegistration"`
	SkipPhases []string `json:"skipPhases"`
}

func kubeadm(c Cluster, t Token, n Node) (procedure, error) {
	// Skip the preflight checks: they are slow, and on a retry they fail because of files from the earlier attempt.
	config := joinConfiguration{APIVersion: "kubeadm.k8s.io/v1beta4", Kind: "JoinConfiguration", SkipPhases: []string{"preflight"}}
	config.Discovery.File.KubeConfigPath = kubeconfigPath
	config.NodeRegistration.Name = n.Name
	config.NodeRegistration.Taints = n.Taints
	config.NodeRegistration.KubeletExtraArgs = n.flags()
	configFile, err := yamlFile(kubeadmPath, config)
	if err != nil {
		return procedure{}, err
	}
	discovery, err := kubeconfig(c, t)
	return procedure{
		files: []file{discovery, configFile},
		// kubeadm starts the kubelet, but does not enable it for the next boot.
		attempt: "systemctl enable --no-reload kubelet && { kubeadm join --config " + kubeadmPath + " || test -s " + kubeletCertPath + "; }",
		cleanup: "rm -f /etc/kubernetes/bootstrap-kubelet.conf",
	}, err
}

// kubeconfig returns a bootstrap kubeconfig. It embeds the CA, so joining works even if cluster-info is unsigned
// or has another endpoint.
func kubeconfig(c Cluster, t Token) (file, error) {
	const name = "bootstrap"
	return yamlFile(kubeconfigPath, clientcmdv1.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		Clusters:       []clientcmdv1.NamedCluster{{Name: name, Cluster: clientcmdv1.Cluster{Server: c.Endpoint, CertificateAuthorityData: c.CA}}},
		AuthInfos:      []clientcmdv1.NamedAuthInfo{{Name: name, AuthInfo: clientcmdv1.AuthInfo{Token: t.reveal()}}},
		Contexts:       []clientcmdv1.NamedContext{{Name: name, Context: clientcmdv1.Context{Cluster: name, AuthInfo: name}}},
		CurrentContext: name,
	})
}
