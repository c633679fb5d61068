package libvirtd

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/netns"
)

// innerHost is where the daemon itself listens. It is not 127.0.0.1, where the relay may use the same port in the same namespace.
const innerHost = "127.0.0.2"

// tlsEndpoint is a port in the caller's network namespace that is relayed to the daemon's TLS listener.
type tlsEndpoint struct {
	listener           net.Listener
	ca, server, client keyPair
}

type keyPair struct {
	certificate     *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

func newTLSEndpoint(address netip.AddrPort) (*tlsEndpoint, error) {
	ca, err := issue(nil, "ca", &x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign})
	if err != nil {
		return nil, err
	}
	const usage = x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	server, serverErr := issue(&ca, "server", &x509.Certificate{
		KeyUsage: usage, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, IPAddresses: []net.IP{address.Addr().AsSlice()},
	})
	client, clientErr := issue(&ca, "client", &x509.Certificate{KeyUsage: usage, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err := errors.Join(serverErr, clientErr); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address.String())
	return &tlsEndpoint{listener: listener, ca: ca, server: server, client: client}, err
}

// issue creates a key, and a certificate signed by ca. If ca is nil, the certificate is self-signed.
func issue(ca *keyPair, name string, template *x509.Certificate) (keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keyPair{}, err
	}
	template.Subject, template.BasicConstraintsValid = pkix.Name{CommonName: name}, true
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	if ca == nil {
		ca = &keyPair{certificate: template, key: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, key.Public(), ca.key)
	if err != nil {
		return keyPair{}, err
	}
	certificate, parseErr := x509.ParseCertificate(certDER)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return keyPair{
		certificate: certificate,
		key:         key,
		certPEM:     pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		keyPEM:      pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, errors.Join(parseErr, keyErr)
}

func (e *tlsEndpoint) port() string { return strconv.Itoa(e.listener.Addr().(*net.TCPAddr).Port) }

// configure writes the daemon's certificates, and returns the lines for libvirtd.conf.
func (e *tlsEndpoint) configure(w *fileWriter) string {
	if e == nil {
		return "listen_tls = 0\n"
	}
	w.file("etc/libvirt/ca.crt", string(e.ca.certPEM))
	w.file("etc/libvirt/tls.crt", string(e.server.certPEM))
	w.file("etc/libvirt/tls.key", string(e.server.keyPEM))
	return fmt.Sprintf(`listen_addr = %q
tls_port = %q
ca_file = "/etc/libvirt/ca.crt"
cert_file = "/etc/libvirt/tls.crt"
key_file = "/etc/libvirt/tls.key"
`, innerHost, e.port())
}

// forward relays connections to the daemon, in the network namespace of process pid, until the listener is closed.
func (e *tlsEndpoint) forward(pid int) {
	netns.Relay(e.listener, func() (net.Conn, error) {
		namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
		if err != nil {
			return nil, err
		}
		defer namespace.Close()
		return netns.Within(namespace, func() (net.Conn, error) { return net.Dial("tcp", net.JoinHostPort(innerHost, e.port())) })
	})
}

// TLSURI reaches the daemon over TLS. It needs Options.TLS.
func (d *Daemon) TLSURI() string { return "qemu+tls://" + d.tls.listener.Addr().String() + "/system" }

// TLSSecret is the data of the Secret that goes with TLSURI.
func (d *Daemon) TLSSecret() map[string][]byte {
	return map[string][]byte{"ca.crt": d.tls.ca.certPEM, "tls.crt": d.tls.client.certPEM, "tls.key": d.tls.client.keyPEM}
}
