package libvirtd

import (
	"errors"
	"fmt"
	"html"
	"os"
	"path/filepath"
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

// fileWriter writes files below root, and collects errors in err so that the caller checks only once.
type fileWriter struct {
	root string
	err  error
}

func (w *fileWriter) folder(name string) {
	w.err = errors.Join(w.err, os.MkdirAll(filepath.Join(w.root, name), 0o755))
}

func (w *fileWriter) file(name, content string) {
	w.folder(filepath.Dir(name))
	w.err = errors.Join(w.err, os.WriteFile(filepath.Join(w.root, name), []byte(content), 0o600))
}

func (w *fileWriter) link(name, target string) {
	w.folder(filepath.Dir(name))
	w.err = errors.Join(w.err, os.Symlink(target, filepath.Join(w.root, name)))
}

// writeFiles writes the files that init.sh mounts. It keeps the domains and disks of an earlier run in the same directory.
func (d *Daemon) writeFiles() error {
	w := &fileWriter{root: d.options.Dir}
	for _, stale := range []string{"run", "sys"} {
		w.err = errors.Join(w.err, os.RemoveAll(filepath.Join(w.root, stale)))
	}
	for _, name := range []string{"mnt", "run", "var/lib", guestLogsPath, capabilitiesPath, poolPath} {
		w.folder(name)
	}
	// libvirt looks up its built-in user before it reads qemu.conf, and only the system daemon's package adds that user.
	w.file("etc/passwd", "root:x:0:0::/root:/bin/sh\nlibvirt-qemu:x:64055:64055::/:/bin/false\n")
	w.file("etc/group", "root:x:0:\nlibvirt-qemu:x:64055:\nkvm:x:64056:\n")
	w.file("etc/libvirt/qemu.conf", qemuConf)
	w.file("etc/libvirt/libvirtd.conf", fmt.Sprintf("host_uuid = %q\n", d.uuid)+
		"auth_unix_rw = \"none\"\nauth_unix_ro = \"none\"\nlog_outputs = \"3:stderr\"\n"+d.tls.configure(w))

	w.file("etc/libvirt/storage/"+Pool+".xml",
		fmt.Sprintf("<pool type='dir'><name>%s</name><uuid>%s</uuid><target><path>%s</path></target></pool>", Pool, d.uuid, html.EscapeString(d.PoolPath())))
	w.file("halt.rom", haltROM())
	writeHardware(w, d.options)
	return w.err
}

// haltROM returns x86 firmware that only halts the CPU: its reset vector, 16 bytes from the end, holds "cli; hlt; jump back".
func haltROM() string {
	rom := make([]byte, 256<<10)
	copy(rom[len(rom)-16:], "\xfa\xf4\xeb\xfd")
	return string(rom)
}

// copyCapabilities copies libvirt's cache of QEMU's capabilities, replacing each file atomically. It ignores
// errors, because libvirt probes QEMU again if the cache is missing or stale.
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
