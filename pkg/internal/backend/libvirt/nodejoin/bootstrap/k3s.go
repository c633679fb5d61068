package bootstrap

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"fmt"

	certutil "k8s.io/client-go/util/cert"
)

const (
	k3sConfigPath = "/etc/rancher/k3s/config.yaml.d/90-joiner.yaml"
	k3sTokenPath  = "/etc/rancher/k3s/joiner-token"
)

// k3sConfig is a drop-in. A key that ends in + adds to what the image or the user data has set.
type k3sConfig struct {
	Server      string   `json:"server"`
	TokenFile   string   `json:"token-file"`
	NodeName    string   `json:"node-name"`
	NodeIP      string   `json:"node-ip,omitempty"`
	Labels      []string `json:"node-label+,omitempty"`
	Taints      []string `json:"node-taint+,omitempty"`
	KubeletArgs []string `json:"kubelet-arg+"`
}

func k3s(c Cluster, t Token, n Node) (procedure, error) {
	config := k3sConfig{Server: c.Endpoint, TokenFile: k3sTokenPath, NodeName: n.Name, NodeIP: n.ip(), Labels: n.labels(), Taints: n.taints()}
	for _, f := range append(nonEmpty(flag{"provider-id", n.ProviderID}), n.Kubelet.flags()...) {
		config.KubeletArgs = append(config.KubeletArgs, f.String())
	}
	configFile, err := yamlFile(k3sConfigPath, config)
	pin := fmt.Sprintf("K10%x::", sha256.Sum256(k3sPinned(c.CA)))
	// At later starts the agent signs in with its certificate, but still wants a token for the CA's hash.
	spent := word(pin + t.blank().reveal())
	return procedure{
		files: []file{configFile, {k3sTokenPath, pin + t.reveal()}},
		// The unit counts as started once the agent has its certificates.
		attempt: "systemctl enable --now k3s-agent",
		cleanup: fmt.Sprintf("printf %%s %s >%s", spent, k3sTokenPath),
	}, err
}

// k3sPinned returns the bytes whose hash k3s compares: the root that the bundle's
// first certificate leads to, or the bundle's very text if there is no such chain.
func k3sPinned(bundle []byte) []byte {
	certs, err := certutil.ParseCertsPEM(bundle)
	if err != nil || len(certs) == 1 {
		return bundle
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	for _, cert := range certs[1:] {
		pool := options.Roots
		if len(cert.AuthorityKeyId) > 0 && !bytes.Equal(cert.AuthorityKeyId, cert.SubjectKeyId) {
			pool = options.Intermediates
		}
		pool.AddCert(cert)
	}
	chains, err := certs[0].Verify(options)
	if err != nil {
		return bundle
	}
	return chains[0][len(chains[0])-1].Raw
}
