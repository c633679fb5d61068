package bootstrap

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	certutil "k8s.io/client-go/util/cert"
	tokenapi "k8s.io/cluster-bootstrap/token/api"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// Seed returns a disk image for cloud-init's NoCloud data source, which makes the machine the given node.
// The image holds the token.
func Seed(join *v1alpha1.Join, userData string, c Cluster, t Token, n Node) ([]byte, error) {
	if t.secret == nil {
		return nil, errors.New("the seed needs an issued token")
	}
	if _, err := normalize(c.Endpoint); err != nil {
		return nil, err
	}
	if _, err := certutil.ParseCertsPEM(c.CA); err != nil {
		return nil, fmt.Errorf("parsing the cluster's CA: %w", err)
	}
	if err := n.validate(); err != nil {
		return nil, err
	}
	files, err := seedFiles(join, userData, c, t, n)
	if err != nil {
		return nil, err
	}
	return diskImage("CIDATA", files)
}

// Check returns the error, with its line, that a class's template or user data would give at a launch.
func Check(join *v1alpha1.Join, userData string) error {
	if _, err := userParts(userData); err != nil {
		return err
	}
	c := Cluster{Endpoint: "https://example.invalid:6443", CA: []byte("CA")}
	t := Token{ID: strings.Repeat("0", tokenapi.BootstrapTokenIDBytes)}.blank()
	// A template may slice the name, so it is no shorter than a real one.
	name := strings.Repeat("n", validation.DNS1123LabelMaxLength)
	bare := Node{Name: name, ProviderID: "example://" + name}
	bare.Kubelet, _ = KubeletFor(1, 1024, 4096*mib)
	full := bare
	full.Address = netip.MustParsePrefix("192.0.2.2/24")
	full.Labels = map[string]string{v1alpha1.LabelNodeClaimUID: "uid"}
	full.Taints = append(full.Taints, karpv1.UnregisteredNoExecuteTaint)
	// A template's errors show only in the branches that run, so it gets a node with all values and one with few.
	for _, n := range []Node{full, bare} {
		if _, err := joinScript(join, c, t, n); err != nil {
			return err
		}
	}
	return nil
}

type file struct {
	path, content string
}

func yamlFile[T any](path string, document T) (file, error) {
	content, err := yaml.Marshal(document)
	if err != nil {
		return file{}, fmt.Errorf("writing %s: %w", path, err)
	}
	return file{path, string(content)}, nil
}

func seedFiles(join *v1alpha1.Join, userData string, c Cluster, t Token, n Node) ([]file, error) {
	parts, err := userParts(userData)
	if err != nil {
		return nil, err
	}
	script, err := joinScript(join, c, t, n)
	if err != nil {
		return nil, err
	}
	// cloud-init runs scripts once for each instance ID, so a reboot does not join again.
	meta, err := yamlFile("meta-data", map[string]string{"instance-id": n.Name, "local-hostname": n.Name})
	if err != nil {
		return nil, err
	}
	network, err := yamlFile("network-config", networkOf(n))
	if err != nil {
		return nil, err
	}
	return []file{meta, network, {"user-data", mimeArchive(append(parts, joinPart(script)))}}, nil
}
