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

// k3sConfig is a k3s drop-in configuration file. A key that ends in + appends to the value from the image or the user data.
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
	// After the join, the agent uses its certificate but still reads the CA's hash from the token file, so leave a blank token there.
	spent := word(pin + t.blank().reveal())
	return procedure{
		files: []file{configFile, {k3sTokenPath, pin + t.reveal()}},
		// systemctl returns once the agent has its certificates, so success means that the node has joined.
		attempt: "systemctl enable --now k3s-agent",
		cleanup: fmt.Sprintf("printf %%s %s >%s", spent, k3sTokenPath),
	}, err
}

// k3sPinned returns the bytes that k3s hashes to verify the CA: the root of the first certificate's chain or, if
// the bundle has no such chain, the whole bundle.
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
