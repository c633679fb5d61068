package virt_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/virt"
	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd"
)

type secret = map[string][]byte

// reach connects to the URI. It expects an answer from libvirtd or, if fault is set, an error that contains fault.
func reach(t *testing.T, uri string, data secret, fault string) {
	t.Helper()
	err := open(t, uri, data).Stop(t.Context(), "absent")
	if expect(t, err, lo.Ternary(fault == "", notFound, unknown), fault); strings.Contains(err.Error(), "PRIVATE") {
		t.Errorf("%v quotes a key", err)
	}
}

func newKey() crypto.Signer {
	_, key := lo.Must2(ed25519.GenerateKey(nil))
	return key
}

func testTLS(t *testing.T, d *libvirtd.Daemon, _ *virt.Host) {
	key := lo.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour)}
	strangeCert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lo.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	strangeKey := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: lo.Must(x509.MarshalPKCS8PrivateKey(key))})
	for fault, edit := range map[string]secret{
		"":                   nil,
		"unknown authority":  {"ca.crt": strangeCert},
		"did not accept":     {"tls.crt": strangeCert, "tls.key": strangeKey},
		"has no ca.crt":      {"ca.crt": nil},
		"no PEM certificate": {"ca.crt": strangeKey},
		"does not match":     {"tls.key": strangeKey},
	} {
		reach(t, d.TLSURI(), lo.Assign(d.TLSSecret(), edit), fault)
	}
	reach(t, strings.Replace(d.TLSURI(), "127.0.0.1", "localhost", 1), d.TLSSecret(), "wanted to match localhost")
}

func testSSH(t *testing.T, d *libvirtd.Daemon, _ *virt.Host) {
	s := startSSH(t, d)
	stranger, good := lo.Must(ssh.NewSignerFromKey(newKey())), s.line(s.keys[0])
	_, key, _ := strings.Cut(good, " ")
	for name, test := range map[string]struct{ knownHosts, fault string }{
		"ed25519":           {"# ours\n\n" + good, ""},
		"ECDSA":             {s.line(s.keys[1]), ""},
		"RSA":               {s.line(s.keys[2]), ""},
		"hashed":            {knownhosts.HashHostname(knownhosts.Normalize(s.address)) + " " + key, ""},
		"authority":         {"# ours\n\n@cert-authority " + s.line(s.authority), ""},
		"another authority": {"@cert-authority " + s.line(stranger), "no authorities"},
		"another key":       {s.line(stranger), "not the one in known_hosts"},
		"another host":      {"elsewhere " + key, "has no key for [127.0.0.1]:"},
		"revoked":           {good + "\n@revoked * " + key, "revoked"},
		"empty":             {"", "has no known_hosts"},
		"a private key":     {string(s.clientKey), "line 1 is not"},
	} {
		t.Run(name, func(t *testing.T) { reach(t, s.uri, s.secret(test.knownHosts), test.fault) })
	}
	reach(t, s.uri, lo.Assign(s.secret(good), secret{"ssh-privatekey": sshPEM(newKey())}), "unable to authenticate")
	reach(t, s.uri, lo.Assign(s.secret(good), secret{"ssh-privatekey": []byte("x")}), "reading ssh-privatekey")
	reach(t, s.uri+"-absent", s.secret(good), "AllowStreamLocalForwarding")
}

// sshServer forwards to one daemon's socket, and nowhere else.
type sshServer struct {
	address, uri string
	keys         []ssh.Signer
	authority    ssh.Signer
	clientKey    []byte
}

func sshPEM(key crypto.Signer) []byte {
	return pem.EncodeToMemory(lo.Must(ssh.MarshalPrivateKey(key, "")))
}

func (s sshServer) line(key ssh.Signer) string {
	return knownhosts.Line([]string{s.address}, key.PublicKey())
}

func (s sshServer) secret(knownHosts string) secret {
	return secret{"ssh-privatekey": s.clientKey, "known_hosts": []byte(knownHosts)}
}

func startSSH(t *testing.T, d *libvirtd.Daemon) sshServer {
	t.Helper()
	listener := lo.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	s := sshServer{address: listener.Addr().String(), clientKey: sshPEM(newKey()), authority: lo.Must(ssh.NewSignerFromKey(newKey()))}
	s.uri = "qemu+ssh://joiner@" + s.address + "/system?socket=" + d.Socket()

	allowed := lo.Must(ssh.ParsePrivateKey(s.clientKey)).PublicKey().Marshal()
	config := &ssh.ServerConfig{PublicKeyCallback: func(c ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if c.User() != "joiner" || !bytes.Equal(key.Marshal(), allowed) {
			return nil, errors.New("a stranger")
		}
		return &ssh.Permissions{}, nil
	}}
	for _, key := range []crypto.Signer{newKey(), lo.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), lo.Must(rsa.GenerateKey(rand.Reader, 2048))} {
		s.keys = append(s.keys, lo.Must(ssh.NewSignerFromKey(key)))
		config.AddHostKey(s.keys[len(s.keys)-1])
	}
	certificate := &ssh.Certificate{Key: s.keys[0].PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"127.0.0.1"}, ValidBefore: ssh.CertTimeInfinity}
	must(t, certificate.SignCert(rand.Reader, s.authority))
	config.AddHostKey(lo.Must(ssh.NewCertSigner(certificate, s.keys[0])))

	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serveSSH(conn, config, d.Socket())
		}
	}()
	return s
}

func serveSSH(conn net.Conn, config *ssh.ServerConfig, socket string) {
	defer func() { _ = conn.Close() }()
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		var target struct {
			Path, Reserved string
			Port           uint32
		}
		if offer.ChannelType() != "direct-streamlocal@openssh.com" || ssh.Unmarshal(offer.ExtraData(), &target) != nil || target.Path != socket {
			_ = offer.Reject(ssh.ConnectionFailed, "open failed")
			continue
		}
		daemon, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
		if err != nil {
			return
		}
		if channel, requests, err := offer.Accept(); err == nil {
			go ssh.DiscardRequests(requests)
			go func() { _, _ = io.Copy(channel, daemon) }()
			_, _ = io.Copy(daemon, channel)
		}
		_ = daemon.Close()
	}
}
