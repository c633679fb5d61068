package controlplane

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// User is one of the API server's built-in users, all of which are cluster administrators.
type User string

const (
	// Admin is whoever uses the sandbox.
	Admin User = "admin"
	// Platform is the sandbox itself, in the roles of AKS and the kubelets.
	Platform User = "aks"

	controllerManager User = "system:kube-controller-manager"
	scheduler         User = "system:kube-scheduler"
)

const (
	signingKeyFile = "service-accounts.key"
	tokensFile     = "tokens.csv"

	tokenLifetime = 365 * 24 * time.Hour
)

// Certificate is a serving certificate for 127.0.0.1, shared by the sandbox's servers.
type Certificate struct {
	TLS tls.Certificate
	// CA is what a client must trust, as PEM. CAFile holds the same.
	CA     []byte
	CAFile string
}

// writeTokens makes a token for each fixed user, and the key that signs ServiceAccounts' tokens.
func writeTokens(dir workdir.Dir) (map[User]string, error) {
	tokens := map[User]string{}
	var csv strings.Builder
	for _, user := range []User{Admin, Platform, controllerManager, scheduler} {
		tokens[user] = rand.Text()
		fmt.Fprintf(&csv, "%s,%s,%[2]s,system:masters\n", tokens[user], user)
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	return tokens, errors.Join(err,
		os.WriteFile(dir.Run(tokensFile), []byte(csv.String()), 0o600),
		os.WriteFile(dir.Run(signingKeyFile), signingKey, 0o600))
}

// Config returns a user's client configuration, with no client-side rate limit.
func (c *ControlPlane) Config(user User) *rest.Config {
	return &rest.Config{
		Host:            c.URL,
		BearerToken:     c.tokens[user],
		TLSClientConfig: rest.TLSClientConfig{CAData: c.Certificate.CA},
		QPS:             -1,
	}
}

// WriteKubeconfig writes a kubeconfig for a user who reaches the API server at url.
func (c *ControlPlane) WriteKubeconfig(path string, user User, url string) error {
	return c.writeKubeconfig(path, url, c.tokens[user])
}

// WriteServiceAccountKubeconfig writes a kubeconfig with a ServiceAccount's rights and no more.
func (c *ControlPlane) WriteServiceAccountKubeconfig(ctx context.Context, path string, name client.ObjectKey) error {
	account := &corev1.ServiceAccount{}
	account.Namespace, account.Name = name.Namespace, name.Name
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))},
	}
	if err := c.Client.SubResource("token").Create(ctx, account, request); err != nil {
		return fmt.Errorf("requesting a token for %s: %w", name, err)
	}
	return c.writeKubeconfig(path, c.URL, request.Status.Token)
}

func (c *ControlPlane) writeKubeconfig(path, url, token string) error {
	const name = "joiner-sandbox"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: url, CertificateAuthorityData: c.Certificate.CA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
