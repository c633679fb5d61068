// Package workdir names the files in a sandbox's directory, and locks it. It may import no package of this module.
package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Dir is the absolute path of a sandbox's directory. It may hold the user's files too.
type Dir string

// New resolves a path. It creates nothing.
func New(path string) (Dir, error) {
	if path == "" {
		return "", errors.New("--dir is empty")
	}
	abs, err := filepath.Abs(path)
	return Dir(abs), err
}

// Kubeconfig is the administrator's kubeconfig.
func (d Dir) Kubeconfig() string { return filepath.Join(string(d), "kubeconfig") }

// ControllerLog holds the output of every run of the controller.
func (d Dir) ControllerLog() string { return filepath.Join(string(d), "controller.log") }

// Kubectl is a kubectl that defaults to the sandbox.
func (d Dir) Kubectl() string { return filepath.Join(string(d), "bin", "kubectl") }

// LibvirtManifest holds a LibvirtNodeClass for the sandbox's host, and a NodePool.
func (d Dir) LibvirtManifest() string { return d.Run("libvirt.yaml") }

// Log is the log of one of the sandbox's own parts. It stays after the sandbox ends.
func (d Dir) Log(part string) string { return d.private("logs", part+".log") }

// Run returns a path in the folder for keys, tokens and data, which is removed when the sandbox stops.
func (d Dir) Run(elem ...string) string { return d.private("run", filepath.Join(elem...)) }

// private is a path in the folder that marks the directory as a sandbox's.
func (d Dir) private(elem ...string) string {
	return filepath.Join(string(d), ".joiner-sandbox", filepath.Join(elem...))
}

func (d Dir) public() []string { return []string{d.Kubeconfig(), d.ControllerLog(), d.Kubectl()} }

// checkOurs refuses a directory in which the sandbox would overwrite a file that no earlier sandbox wrote.
func (d Dir) checkOurs() error {
	if _, err := os.Stat(d.private()); err == nil {
		return nil
	}
	for _, path := range d.public() {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s was not written by a sandbox: move it, or pick another --dir", path)
		}
	}
	return nil
}

// reset removes what an earlier sandbox left, and makes the folders of a new one.
func (d Dir) reset() error {
	for _, path := range d.public() {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, path := range []string{d.Run(), d.private("logs")} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
		if err := os.Mkdir(path, 0o700); err != nil {
			return err
		}
	}
	return os.MkdirAll(filepath.Dir(d.Kubectl()), 0o750)
}

// WriteKubectl wraps a kubectl binary so that it does not fall back on ~/.kube/config, and
// does not reuse the discovery cache of an earlier sandbox that had the same port.
func (d Dir) WriteKubectl(binary string) error {
	script := fmt.Sprintf(`#!/bin/sh
[ -n "$KUBECONFIG" ] || export KUBECONFIG=%s
export KUBECACHEDIR=%s
exec %s "$@"
`, ShellQuote(d.Kubeconfig()), ShellQuote(d.Run("kubectl-cache")), ShellQuote(binary))
	return os.WriteFile(d.Kubectl(), []byte(script), 0o700)
}

// ShellQuote spells a path as one word of a shell command.
func ShellQuote(path string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"
	if path != "" && strings.Trim(path, plain) == "" {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
