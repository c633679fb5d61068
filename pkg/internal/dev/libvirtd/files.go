package libvirtd

import (
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	socketPath       = "run/libvirt/libvirt-sock"
	poolPath         = "pool"
	logPath          = "libvirtd.log"
	guestLogsPath    = "var/log/libvirt/qemu"
	capabilitiesPath = "var/cache/libvirt/qemu/capabilities"
)

// Guests run as root, since the daemon's directory may lie where no other user can reach it.
const qemuConf = `user = "root"
group = "root"
dynamic_ownership = 0
remember_owner = 0
security_driver = "none"
stdio_handler = "file"
namespaces = []
cgroup_controllers = []
max_core = 0
`

// tree writes files below a folder, and keeps the errors for the end.
type tree struct {
	root string
	err  error
}

func (t *tree) folder(name string) {
	t.err = errors.Join(t.err, os.MkdirAll(filepath.Join(t.root, name), 0o755))
}

func (t *tree) file(name, content string) {
	t.folder(filepath.Dir(name))
	t.err = errors.Join(t.err, os.WriteFile(filepath.Join(t.root, name), []byte(content), 0o600))
}

func (t *tree) link(name, target string) {
	t.folder(filepath.Dir(name))
	t.err = errors.Join(t.err, os.Symlink(target, filepath.Join(t.root, name)))
}

// writeFiles lays out what init.sh mounts. Domains and disks of an earlier run in the same directory stay.
func (d *Daemon) writeFiles() error {
	t := &tree{root: d.options.Dir}
	for _, stale := range []string{"run", "sys"} {
		t.err = errors.Join(t.err, os.RemoveAll(filepath.Join(t.root, stale)))
	}
	for _, name := range []string{"mnt", "run", "var/lib", guestLogsPath, capabilitiesPath, poolPath} {
		t.folder(name)
	}
	// libvirt looks up its built-in user before it reads qemu.conf, and only the system daemon's package adds that user.
	t.file("etc/passwd", "root:x:0:0::/root:/bin/sh\nlibvirt-qemu:x:64055:64055::/:/bin/false\n")
	t.file("etc/group", "root:x:0:\nlibvirt-qemu:x:64055:\nkvm:x:64056:\n")
	t.file("etc/libvirt/qemu.conf", qemuConf)
	t.file("etc/libvirt/libvirtd.conf", fmt.Sprintf("host_uuid = %q\n", d.uuid)+
		"auth_unix_rw = \"none\"\nauth_unix_ro = \"none\"\nlog_outputs = \"3:stderr\"\n"+d.tls.configure(t))

	var path strings.Builder
	t.err = errors.Join(t.err, xml.EscapeText(&path, []byte(d.PoolPath())))
	t.file("etc/libvirt/storage/"+Pool+".xml",
		fmt.Sprintf("<pool type='dir'><name>%s</name><uuid>%s</uuid><target><path>%s</path></target></pool>", Pool, d.uuid, &path))
	t.file("halt.rom", haltROM())
	writeHardware(t, d.options)
	return t.err
}

// haltROM is x86 firmware whose reset vector, 16 bytes from the end, says: cli; hlt; jump back.
func haltROM() string {
	rom := make([]byte, 256<<10)
	copy(rom[len(rom)-16:], "\xfa\xf4\xeb\xfd")
	return string(rom)
}

// copyCapabilities copies libvirt's notes on QEMU, each at one stroke. libvirt checks that they are current and
// probes again if not, so a failure here costs only time.
func copyCapabilities(from, to string) {
	entries, _ := os.ReadDir(from)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(from, entry.Name()))
		if err != nil || filepath.Ext(entry.Name()) != ".xml" || os.MkdirAll(to, 0o700) != nil {
			continue
		}
		file, err := os.CreateTemp(to, "partial")
		if err != nil {
			continue
		}
		_, err = file.Write(data)
		if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), filepath.Join(to, entry.Name())) != nil {
			_ = os.Remove(file.Name())
		}
	}
}
