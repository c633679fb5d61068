package bootstrap

import (
	corev1 "k8s.io/api/core/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
)

const (
	kubeconfigPath = workDir + "/bootstrap.kubeconfig"
	kubeadmPath    = workDir + "/kubeadm.yaml"
	// kubeletCertPath exists once the kubelet has an identity of its own, and needs no token.
	kubeletCertPath = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// joinConfiguration is the part of kubeadm's type that Joiner sets. The whole is only in k8s.io/kubernetes.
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
	// The preflight checks are slow, and fail on what an earlier attempt has left.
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

// kubeconfig pins the CA by holding it, so cluster-info needs no signature, and need not name the same endpoint.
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
