package virt_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/virt"
	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd"
	"github.com/joiner-dev/joiner/pkg/sandbox/libvirttest"
)

const pool = libvirtd.Pool

// The subtests share one libvirtd, so they do not run in parallel.
func TestHost(t *testing.T) {
	d := libvirttest.Start(t, libvirtd.Options{TLS: true, CPUs: 12, MemoryMiB: 32 << 10, PCI: pciDevices})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *libvirtd.Daemon, *virt.Host)
	}{
		{"facts", testFacts}, {"pool and network", testPoolAndNetwork},
		{"TLS", testTLS}, {"SSH", testSSH},
		{"bad images", testBadImages}, {"interrupted image", testInterruptedImage}, {"volumes", testVolumes}, {"concurrent volumes", testConcurrentVolumes},
		{"life of a domain", testLife}, {"passthrough", testPassthrough},
		{"hang", testHang}, {"restart", testRestart},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, d, open(t, d.URI(), nil)) })
	}
}

func open(t *testing.T, uri string, secret map[string][]byte) *virt.Host {
	t.Helper()
	h := virt.New(uri, func(context.Context) (map[string][]byte, error) { return secret, nil })
	t.Cleanup(h.Close)
	return h
}

type outcome string

const (
	ok       outcome = "ok"
	notFound outcome = "not found"
	refused  outcome = "refused"
	badImage outcome = "bad image"
	unknown  outcome = "unknown"
)

func outcomeOf(err error) outcome {
	switch _, isRefusal := errors.AsType[*virt.RefusedError](err); {
	case err == nil:
		return ok
	case isRefusal:
		return refused
	case errors.Is(err, virt.ErrNotFound):
		return notFound
	case errors.Is(err, virt.ErrBadImage):
		return badImage
	}
	return unknown
}

func expect(t *testing.T, err error, want outcome, words string) {
	t.Helper()
	if got := outcomeOf(err); got != want || !strings.Contains(fmt.Sprint(err), words) {
		t.Fatalf("got %s (%v), want %s with %q", got, err, want, words)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	expect(t, err, ok, "")
}

func errorOf[T any](_ T, err error) error { return err }

func testHang(t *testing.T, d *libvirtd.Daemon, socket *virt.Host) {
	server := startSSH(t, d)
	hosts := []*virt.Host{socket, open(t, d.TLSURI(), d.TLSSecret()), open(t, server.uri, server.secret(server.line(server.keys[0])))}
	for _, h := range hosts {
		must(t, errorOf(h.Domains(t.Context())))
	}
	must(t, d.Freeze())
	defer func() { must(t, d.Thaw()) }()
	for _, h := range hosts {
		// The first call hangs on a pooled connection, and the second hangs while it opens a new one.
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			err := h.Stop(ctx, "absent")
			cancel()
			expect(t, err, unknown, context.DeadlineExceeded.Error())
		}
	}

	closing, ended := open(t, d.URI(), nil), make(chan error)
	go func() { ended <- closing.Stop(t.Context(), "absent") }()
	closing.Close()
	expect(t, <-ended, unknown, "closed")

	must(t, d.Thaw())
	for _, h := range hosts {
		expect(t, h.Stop(t.Context(), "absent"), notFound, "absent")
	}
}

func testRestart(t *testing.T, d *libvirtd.Daemon, h *virt.Host) {
	ctx, spec := t.Context(), provide(t, d, h, "survivor")
	must(t, h.Define(ctx, spec))
	must(t, h.Start(ctx, spec.Name))
	idle := open(t, d.URI(), nil)
	must(t, errorOf(idle.Domains(ctx)))

	must(t, d.Kill())
	expect(t, errorOf(h.Domains(ctx)), unknown, "")
	expect(t, errorOf(h.HasImage(ctx, pool, "base")), unknown, "connecting")
	expect(t, h.Undefine(ctx, "absent"), unknown, "connecting")
	must(t, d.Restart(ctx))
	for _, h := range []*virt.Host{h, idle} {
		if !find(t, h, spec.Name).Active || !has(t, h, "base") {
			t.Error("the guest or the image did not outlast the daemon")
		}
	}
}

func TestBadURI(t *testing.T) {
	for _, uri := range []string{
		"", "qemu:///session", "qemu+tcp://127.0.0.1:1/system", "qemu://127.0.0.1:1/system", "qemu+ssh://127.0.0.1:1/system",
		"qemu+ssh://me:hunter2@127.0.0.1:1/system", "qemu+tls://127.0.0.1:1/system?no_verify=1", "qemu+tls:///system", "qemu+ssh://me:hunter2@[/system",
	} {
		_, err := open(t, uri, nil).Domains(t.Context())
		if expect(t, err, unknown, "the URI must be"); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v shows the password", err)
		}
	}
}

func TestSomethingElseAnswers(t *testing.T) {
	dir, err := os.MkdirTemp("", "virt") //nolint:usetesting // The test's own folder has too long a name for a socket.
	must(t, err)
	defer func() { _ = os.RemoveAll(dir) }()
	for i, answer := range []string{"HTTP/1.1 400 Bad Request\r\n\r\n", strings.Repeat("\x00", 64)} {
		socket := filepath.Join(dir, fmt.Sprint(i))
		listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
		must(t, err)
		var server sync.WaitGroup
		server.Go(func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.WriteString(conn, answer)
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}
		})
		expect(t, errorOf(open(t, "qemu:///system?socket="+socket, nil).Domains(t.Context())), unknown, "connecting")
		must(t, listener.Close())
		server.Wait()
	}
}
