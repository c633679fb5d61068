package virt

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	corev1 "k8s.io/api/core/v1"
)

const knownHostsKey = "known_hosts"

// overSSH returns a handshake that asks sshd to forward to libvirt's socket, so the SSH user needs no shell.
func overSSH(user, address string, sockets []string, secret map[string][]byte) (handshake, error) {
	if err := requireKeys(secret, corev1.SSHAuthPrivateKey, knownHostsKey); err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey(secret[corev1.SSHAuthPrivateKey])
	if err != nil {
		return nil, fmt.Errorf("reading ssh-privatekey in the host's Secret: %w", err)
	}
	verify, err := parseKnownHosts(secret[knownHostsKey])
	if err != nil {
		return nil, fmt.Errorf("reading known_hosts in the host's Secret: %w", err)
	}
	algorithms := knownAlgorithms(verify, address, secret[knownHostsKey])
	if len(algorithms) == 0 {
		return nil, fmt.Errorf("known_hosts in the host's Secret has no key for %s", knownhosts.Normalize(address))
	}
	config := &ssh.ClientConfig{User: user, Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)}, HostKeyCallback: verify, HostKeyAlgorithms: algorithms}
	return func(wire net.Conn) (net.Conn, error) {
		session, channels, requests, err := ssh.NewClientConn(wire, address, config)
		if _, mismatch := errors.AsType[*knownhosts.KeyError](err); mismatch {
			return nil, errors.New("the host's SSH key is not the one in known_hosts")
		} else if err != nil {
			return nil, err
		}
		client := ssh.NewClient(session, channels, requests)
		return dialFirst(sockets, func(path string) (net.Conn, error) {
			conn, err := client.Dial("unix", path)
			if err != nil {
				return nil, fmt.Errorf("opening %s as %s, which needs a running libvirt, its group, and sshd's AllowStreamLocalForwarding: %w", path, user, err)
			}
			return conn, nil
		})
	}, nil
}

// parseKnownHosts feeds the text through a pipe: knownhosts reads only files, and the controller's file system is read-only.
func parseKnownHosts(text []byte) (ssh.HostKeyCallback, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	go func() {
		_, _ = w.Write(text)
		_ = w.Close()
	}()
	path := fmt.Sprint("/dev/fd/", r.Fd())
	verify, err := knownhosts.New(path)
	if err != nil {
		// Report only the line number. The error may quote the line, which could be a private key stored here by mistake.
		if _, rest, ok := strings.Cut(err.Error(), path+":"); ok {
			if line, _, _ := strings.Cut(rest, ":"); strings.TrimSpace(line) == line {
				return nil, fmt.Errorf("line %s is not a host and its key", line)
			}
		}
	}
	return verify, err
}

// knownAlgorithms lists the algorithms of the address's keys in known_hosts, so that the host does not offer a key of another type.
func knownAlgorithms(verify ssh.HostKeyCallback, address string, text []byte) []string {
	nobody := lo.Must(ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize)))
	mismatch, ok := errors.AsType[*knownhosts.KeyError](verify(address, &net.TCPAddr{}, nobody))
	if !ok {
		return nil
	}
	lines := bytes.Split(text, []byte("\n"))
	var algorithms []string
	for _, known := range mismatch.Want {
		switch {
		case bytes.HasPrefix(bytes.TrimSpace(lines[known.Line-1]), []byte("@cert-authority")):
			algorithms = append(algorithms, slices.DeleteFunc(ssh.SupportedAlgorithms().HostKeys, func(a string) bool { return !strings.Contains(a, "-cert-") })...)
		case known.Key.Type() == ssh.KeyAlgoRSA:
			algorithms = append(algorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		default:
			algorithms = append(algorithms, known.Key.Type())
		}
	}
	return lo.Uniq(algorithms)
}
