package bootstrap

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io"
	"math/big"
	"mime"
	"mime/multipart"
	"net/mail"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

const (
	testSecret = "s3cr3ts3cr3ts3cr"
	testToken  = "abc123." + testSecret

	// hostile is text that runs a command, or ends a quotation, a YAML document or a MIME part, unless it is escaped properly.
	hostile = "it's \"$(mkdir escaped)\" `mkdir escaped`; mkdir escaped '; mkdir escaped #\nEOF\n--joiner-part--\n---\n%s \\n \\ * $HOME {{.Token}} é 日本\n"
)

// ok returns v and panics on an error. Use it for calls that fail only if the test itself is broken.
func ok[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func equalYAML(t *testing.T, what, got, want string) {
	t.Helper()
	plain := func(text string) string { return string(ok(yaml.JSONToYAML(ok(yaml.YAMLToJSONStrict([]byte(text)))))) }
	equal(t, what, plain(got), plain(want))
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %s", err, want)
	}
}

type authority struct {
	cert *x509.Certificate
	key  ed25519.PrivateKey
	pem  string
}

// newCA returns a CA signed by parent, or a root CA if parent is nil. The same name always gives the same certificate.
func newCA(name string, parent *authority) *authority {
	key := ed25519.NewKeyFromSeed([]byte(strings.Repeat(name, ed25519.SeedSize)[:ed25519.SeedSize]))
	cert := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, SubjectKeyId: []byte(name),
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	if parent == nil {
		parent = &authority{cert: cert, key: key}
	}
	der := ok(x509.CreateCertificate(rand.Reader, cert, parent.cert, key.Public(), parent.key))
	return &authority{ok(x509.ParseCertificate(der)), key, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))}
}

var oldCA, nextCA = newCA("old", nil), newCA("next", nil)

// input is the arguments of Seed.
type input struct {
	join     *v1alpha1.Join
	userData string
	cluster  Cluster
	token    Token
	node     Node
}

func newInput() input {
	kubelet, _ := KubeletFor(4, 8192, 20<<30)
	return input{
		cluster: Cluster{Endpoint: "https://192.0.2.1:6443", CA: []byte(oldCA.pem)},
		token:   Token{ID: "abc123", secret: new(testSecret), Expires: time.Unix(2_000_000_000, 0)},
		node: Node{
			Name: "gpu-1", ProviderID: "libvirt://gpu-1", MAC: "52:54:00:12:34:56", Kubelet: kubelet,
			Labels:  map[string]string{"team": "no", corev1.LabelTopologyZone: "rack-1", "node-role.kubernetes.io/gpu": ""},
			Taints:  []corev1.Taint{{Key: "gpu", Value: "1e3", Effect: corev1.TaintEffectNoSchedule}, karpv1.UnregisteredNoExecuteTaint},
			Address: netip.MustParsePrefix("192.0.2.9/24"), Gateway: netip.MustParseAddr("192.0.2.1"),
			DNS: []netip.Addr{netip.MustParseAddr("192.0.2.53")},
		},
	}
}

func customJoin(template string) *v1alpha1.Join {
	return &v1alpha1.Join{Method: v1alpha1.JoinCustom, Template: template}
}

func (in input) seed() ([]byte, error) {
	return Seed(in.join, in.userData, in.cluster, in.token, in.node)
}

// read returns a file of the seed.
func (in input) read(t *testing.T, name string) string {
	t.Helper()
	image, err := in.seed()
	must(t, err)
	fat := ok(fat32.Read(newMemoryDisk(image), int64(len(image)), 0, sectorBytes))
	equal(t, "the label", strings.TrimSpace(fat.Label()), "CIDATA")
	return string(ok(io.ReadAll(ok(fat.OpenFile("/"+name, os.O_RDONLY)))))
}

type document struct{ Type, Name, Text string }

// documents returns the parts of the seed's user data.
func (in input) documents(t *testing.T) []document {
	t.Helper()
	message := ok(mail.ReadMessage(strings.NewReader(in.read(t, "user-data"))))
	_, params, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	must(t, err)
	var all []document
	for parts := multipart.NewReader(message.Body, params["boundary"]); ; {
		p, err := parts.NextPart()
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		contentType, _, _ := strings.Cut(p.Header.Get("Content-Type"), ";")
		all = append(all, document{contentType, p.FileName(), string(ok(io.ReadAll(base64.NewDecoder(base64.StdEncoding, p))))})
	}
}
