package bootstrap

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// These are the drift reasons for a node that joined with an outdated endpoint or CA.
const (
	ReasonEndpointDrifted = "ClusterEndpointDrifted"
	ReasonCADrifted       = "ClusterCADrifted"
)

// Cluster is what a machine must know to reach the API server and to trust it.
type Cluster struct {
	Endpoint string
	// CA is a PEM bundle, byte for byte as the cluster publishes it.
	CA []byte
}

// Discover reads the API server's endpoint and CA from ConfigMaps in kube-public. A non-empty endpoint overrides the
// published one. The reader must be uncached, because Joiner has the right to get these two ConfigMaps but not to list them.
func Discover(ctx context.Context, r client.Reader, endpoint string) (Cluster, error) {
	c, err := clusterInfo(ctx, r)
	if err != nil {
		return Cluster{}, err
	}
	if c.Endpoint = cmp.Or(endpoint, c.Endpoint); c.Endpoint == "" {
		return Cluster{}, errors.New("the cluster publishes no endpoint in the ConfigMap kube-public/cluster-info: set spec.join.endpoint")
	}
	if c.Endpoint, err = normalize(c.Endpoint); err != nil {
		return Cluster{}, err
	}
	source := "cluster-info"
	if len(c.CA) == 0 {
		source = "kube-root-ca.crt"
		bundle, err := readPublic(ctx, r, source, "ca.crt")
		if err != nil {
			return Cluster{}, err
		}
		c.CA = []byte(bundle)
	}
	if _, err := certutil.ParseCertsPEM(c.CA); err != nil {
		return Cluster{}, fmt.Errorf("reading the cluster's CA from the ConfigMap kube-public/%s: %w", source, err)
	}
	return c, nil
}

// clusterInfo reads the cluster-info ConfigMap. It returns an empty Cluster if the ConfigMap does not exist, as on k3s.
func clusterInfo(ctx context.Context, r client.Reader) (Cluster, error) {
	text, err := readPublic(ctx, r, "cluster-info", "kubeconfig")
	if err != nil {
		return Cluster{}, client.IgnoreNotFound(err)
	}
	config, err := clientcmd.Load([]byte(text))
	if err != nil {
		return Cluster{}, fmt.Errorf("parsing the kubeconfig in the ConfigMap kube-public/cluster-info: %w", err)
	}
	if len(config.Clusters) != 1 {
		return Cluster{}, fmt.Errorf("the kubeconfig in the ConfigMap kube-public/cluster-info has %d clusters, and needs one", len(config.Clusters))
	}
	var c Cluster
	for _, only := range config.Clusters {
		c = Cluster{Endpoint: only.Server, CA: only.CertificateAuthorityData}
	}
	return c, nil
}

func readPublic(ctx context.Context, r client.Reader, name, key string) (string, error) {
	var cm corev1.ConfigMap
	if err := r.Get(ctx, client.ObjectKey{Namespace: metav1.NamespacePublic, Name: name}, &cm); err != nil {
		return "", fmt.Errorf("reading the ConfigMap kube-public/%s: %w", name, err)
	}
	return cm.Data[key], nil
}

// normalize returns an endpoint in canonical form. Stored fingerprints depend on this form, so it must not change.
func normalize(endpoint string) (string, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		// The error omits the endpoint, which may contain a password.
		return "", errors.New("the API server's endpoint must have the form https://HOST:PORT: set spec.join.endpoint")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16)
	if err != nil || port == 0 {
		return "", fmt.Errorf("the API server's port %s is not from 1 to 65535: set spec.join.endpoint", u.Port())
	}
	host := strings.ToLower(u.Hostname())
	if addr, err := netip.ParseAddr(host); err == nil {
		host = addr.String()
	}
	plain := url.URL{Scheme: u.Scheme, Host: net.JoinHostPort(host, strconv.FormatUint(port, 10)), Path: strings.TrimRight(u.Path, "/")}
	return plain.String(), nil
}

var fingerprintV1 = regexp.MustCompile(`^v1-([0-9a-f]{12})-([0-9a-f]{12}(?:\.[0-9a-f]{12})*)$`)

// Fingerprint returns hashes of the endpoint and of each CA, as v1-ENDPOINT-CA.CA, or "" if either is invalid. It
// is stored with each machine to detect drift, so the meaning of v1 must never change.
func (c Cluster) Fingerprint() string {
	endpoint, err := normalize(c.Endpoint)
	if err != nil {
		return ""
	}
	certs, err := certutil.ParseCertsPEM(c.CA)
	if err != nil {
		return ""
	}
	var cas []string
	for _, cert := range certs {
		cas = append(cas, shortHash(cert.Raw))
	}
	slices.Sort(cas)
	return "v1-" + shortHash([]byte(endpoint)) + "-" + strings.Join(slices.Compact(cas), ".")
}

// Drift compares a machine's stored fingerprint with c, and returns empty strings if they agree or either cannot
// be parsed. Adding a CA causes drift but removing one does not, so a CA rotation replaces each node only once.
func (c Cluster) Drift(stored string) (reason, detail string) {
	then, now := fingerprintV1.FindStringSubmatch(stored), fingerprintV1.FindStringSubmatch(c.Fingerprint())
	if then == nil || now == nil {
		return "", ""
	}
	if then[1] != now[1] {
		return ReasonEndpointDrifted, "the API server's endpoint is now " + c.Endpoint
	}
	for ca := range strings.SplitSeq(now[2], ".") {
		if !slices.Contains(strings.Split(then[2], "."), ca) {
			return ReasonCADrifted, "the node lacks the cluster's CA whose SHA-256 fingerprint starts with " + ca
		}
	}
	return "", ""
}

func shortHash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}
