package virt_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/virt"
	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd"
)

const diskSize = 64 << 20

// newImage returns a qcow2 file that is padded so that its upload takes more than one packet.
func newImage(t *testing.T, options ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "qemu-img", slices.Concat([]string{"create", "-f", "qcow2"}, options, []string{"image", fmt.Sprint(diskSize)})...)
	cmd.Dir = t.TempDir()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return append(lo.Must(os.ReadFile(filepath.Join(cmd.Dir, "image"))), bytes.Repeat([]byte("pad "), 5<<18)...)
}

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func put(t *testing.T, h *virt.Host, name string, data []byte) error {
	t.Helper()
	return h.PutImage(t.Context(), pool, name, sum(data), int64(len(data)), bytes.NewReader(data))
}

func has(t *testing.T, h *virt.Host, name string) bool {
	t.Helper()
	found, err := h.HasImage(t.Context(), pool, name)
	must(t, err)
	return found
}

func expectNoFiles(t *testing.T, d *libvirtd.Daemon, prefix string) {
	t.Helper()
	if files := lo.Must(filepath.Glob(filepath.Join(d.PoolPath(), prefix+"*"))); len(files) > 0 {
		t.Errorf("%v remain", files)
	}
}

func expectFile(t *testing.T, d *libvirtd.Daemon, name string, want []byte) {
	t.Helper()
	path := filepath.Join(d.PoolPath(), name)
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s has %d bytes (%v), which are not the %d that were put", name, len(got), err, len(want))
	}
	if mode := lo.Must(os.Stat(path)).Mode(); mode != 0o600 {
		t.Errorf("%s has mode %s", name, mode)
	}
}

func testPoolAndNetwork(t *testing.T, d *libvirtd.Daemon, h *virt.Host) {
	ctx := t.Context()
	if p, err := h.Pool(ctx, pool); err != nil || p.Path != d.PoolPath() || p.AvailableBytes <= 0 {
		t.Errorf("got %+v, %v", p, err)
	}
	expect(t, errorOf(h.Pool(ctx, "absent")), refused, "absent")
	expect(t, h.DeleteVolume(ctx, "absent", "disk"), refused, "absent")
	must(t, h.CheckNetwork(ctx, d.Bridge(), ""))
	expect(t, h.CheckNetwork(ctx, "absent", ""), notFound, "no bridge absent")
	expect(t, h.CheckNetwork(ctx, "lo", ""), refused, "not a Linux bridge")
	expect(t, h.CheckNetwork(ctx, "", "absent"), notFound, "absent")

	virsh(t, d, "pool-destroy", pool)
	expect(t, errorOf(h.Pool(ctx, pool)), refused, "pool-start")
	expect(t, errorOf(h.Volumes(ctx, pool)), refused, "not active")
	expect(t, errorOf(h.HasImage(ctx, pool, "base")), refused, "not active")
	expect(t, h.DeleteVolume(ctx, pool, "disk"), refused, "not active")
	virsh(t, d, "pool-start", pool)

	file := filepath.Join(t.TempDir(), "lab.xml")
	must(t, os.WriteFile(file, []byte("<network><name>lab</name><forward mode='bridge'/><bridge name='"+d.Bridge()+"'/></network>"), 0o600))
	virsh(t, d, "net-define", file)
	expect(t, h.CheckNetwork(ctx, "", "lab"), refused, "net-start")
	virsh(t, d, "net-start", "lab")
	must(t, h.CheckNetwork(ctx, "", "lab"))
}

func testBadImages(t *testing.T, d *libvirtd.Daemon, h *virt.Host) {
	good, ctx := newImage(t), t.Context()
	expect(t, put(t, h, "bad", nil), badImage, "not a qcow2")
	expect(t, put(t, h, "bad", bytes.Repeat([]byte("<html>"), 99)), badImage, "not a qcow2")
	expect(t, put(t, h, "bad", newImage(t, "-u", "-b", "other", "-F", "raw")), badImage, "backing file")
	expect(t, put(t, h, "bad", newImage(t, "-o", "data_file=other")), badImage, "data file")
	expect(t, h.PutImage(ctx, pool, "bad", sum(good), 1<<60, bytes.NewReader(good)), refused, "MiB free")
	expectNoFiles(t, d, "bad")

	broken := func(at int) io.Reader {
		return io.MultiReader(bytes.NewReader(good[:at]), iotest.ErrReader(errors.New("reset")))
	}
	for _, test := range []struct {
		size  int
		r     io.Reader
		want  outcome
		words string
	}{
		{-1, bytes.NewReader(good[:len(good)-1]), badImage, "SHA-256"},
		{len(good), bytes.NewReader(good[:1<<20]), unknown, "ended after"},
		{-1, broken(10), unknown, "reset"},
		{-1, broken(1 << 20), unknown, "reset"},
	} {
		expect(t, h.PutImage(ctx, pool, "bad", sum(good), int64(test.size), test.r), test.want, test.words)
		expectNoFiles(t, d, "bad")
	}
}

func testInterruptedImage(t *testing.T, d *libvirtd.Daemon, h *virt.Host) {
	image := newImage(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r, w := io.Pipe()
	defer func() { _ = w.Close() }()
	ended := make(chan error, 1)
	go func() {
		ended <- h.PutImage(ctx, pool, "half", sum(image), -1, r)
		_ = r.Close()
	}()
	must(t, errorOf(w.Write(image[:len(image)-1])))
	if has(t, h, "half") {
		t.Error("an image that is on its way counts as present")
	}
	cancel()
	expect(t, <-ended, unknown, "canceled")
	if has(t, h, "half") {
		t.Error("an interrupted image counts as present")
	}
	expect(t, h.CreateOverlay(t.Context(), pool, "over-half", "half", diskSize), notFound, "no image")

	must(t, put(t, h, "half", image))
	expectFile(t, d, "half", image)
	must(t, h.PutImage(t.Context(), pool, "half", sum(image), -1, iotest.ErrReader(errors.New("fetched again"))))
	must(t, os.Truncate(filepath.Join(d.PoolPath(), "half"), 1<<20))
	if has(t, h, "half") {
		t.Error("an image that was cut short counts as present")
	}
	must(t, h.DeleteImage(t.Context(), pool, "half"))
	expectNoFiles(t, d, "half")
}

func testVolumes(t *testing.T, d *libvirtd.Daemon, h *virt.Host) {
	const seed, disk = `v<seed>&'"`, "v-disk"
	ctx := t.Context()
	must(t, put(t, h, "base", newImage(t)))
	expect(t, h.CreateOverlay(ctx, pool, disk, "base", diskSize/2), refused, "smaller than the image's 64 MiB")
	// Write the file directly, so that libvirt's last scan of the pool does not include it.
	must(t, os.WriteFile(filepath.Join(d.PoolPath(), disk), []byte("left over"), 0o600))
	for _, data := range []string{strings.Repeat("first", 999), "second"} {
		must(t, h.PutVolume(ctx, pool, seed, []byte(data)))
		expectFile(t, d, seed, []byte(data))
		must(t, h.CreateOverlay(ctx, pool, disk, "base", diskSize))
	}
	volumes, err := h.Volumes(ctx, pool)
	byName := lo.KeyBy(volumes, func(v virt.Volume) string { return v.Name })
	if got := byName[disk]; err != nil || !lo.HasKey(byName, seed) || byName[seed].BackingPath != "" ||
		got.BackingPath != filepath.Join(d.PoolPath(), "base") || got.WrittenBytes == 0 || got.WrittenBytes >= diskSize {
		t.Errorf("got %+v, %v", volumes, err)
	}
	for _, name := range []string{"v-unseen", seed, disk} {
		must(t, os.WriteFile(filepath.Join(d.PoolPath(), name), nil, 0o600))
		must(t, h.DeleteVolume(ctx, pool, name))
		expect(t, h.DeleteVolume(ctx, pool, name), notFound, "")
	}
	expectNoFiles(t, d, "v")
}

// libvirt rescans a pool after each upload, which must not trip up the other launches.
func testConcurrentVolumes(t *testing.T, d *libvirtd.Daemon, h *virt.Host) {
	must(t, put(t, h, "base", newImage(t)))
	ctx, errs := t.Context(), make([]error, 12)
	var launches sync.WaitGroup
	for i := range errs {
		launches.Go(func() {
			disk, seed := fmt.Sprint("c-disk", i), fmt.Sprint("c-seed", i)
			errs[i] = errors.Join(
				h.CreateOverlay(ctx, pool, disk, "base", diskSize), h.PutVolume(ctx, pool, seed, []byte(seed)),
				errorOf(h.Pool(ctx, pool)), errorOf(h.Volumes(ctx, pool)), h.DeleteVolume(ctx, pool, seed), h.DeleteVolume(ctx, pool, disk))
		})
	}
	launches.Wait()
	must(t, errors.Join(errs...))
	expectNoFiles(t, d, "c-")
}
