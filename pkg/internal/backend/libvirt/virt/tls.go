package virt

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"

	corev1 "k8s.io/api/core/v1"
)

const caKey = "ca.crt"

// overTLS returns a handshake that presents the Secret's client certificate and trusts only the Secret's CA.
func overTLS(host string, secret map[string][]byte) (handshake, error) {
	if err := requireKeys(secret, corev1.TLSCertKey, corev1.TLSPrivateKeyKey, caKey); err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(secret[corev1.TLSCertKey], secret[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("reading tls.crt and tls.key in the host's Secret: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(secret[caKey]) {
		return nil, errors.New("ca.crt in the host's Secret has no PEM certificate")
	}
	return func(wire net.Conn) (net.Conn, error) {
		conn := tls.Client(wire, &tls.Config{ServerName: host, RootCAs: roots, Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12})
		if err := conn.Handshake(); err != nil { //nolint:noctx // The caller closes the wire when its context ends.
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		// libvirt sends one byte once it has checked the client's certificate.
		var verdict [1]byte
		if _, err := io.ReadFull(conn, verdict[:]); err != nil || verdict[0] != 1 {
			return nil, errors.New("the host did not accept the certificate in tls.crt")
		}
		return conn, nil
	}, nil
}
