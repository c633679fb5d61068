package libvirthost

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

const qcow2Magic = "QFI\xfb"

// Image is a node image on this machine.
type Image struct {
	path, sha256 string
}

// OpenImage checks a qcow2 image and computes its checksum. An empty path means the last sandbox image that image/build.sh built.
func OpenImage(path string) (Image, error) {
	if path == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return Image{}, err
		}
		path = filepath.Join(cache, "joiner-node-image", "sandbox.qcow2")
	}
	// Resolve the link now. The next build points it at another file, which would not match the checksum.
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return Image{}, fmt.Errorf(`there is no node image at %s: run "make node-image VARIANT=sandbox", or pass --node-image: %w`, path, err)
	}
	if target, err = filepath.Abs(target); err != nil {
		return Image{}, err
	}
	file, err := os.Open(target)
	if err != nil {
		return Image{}, err
	}
	defer file.Close()
	magic := make([]byte, len(qcow2Magic))
	if _, err := file.ReadAt(magic, 0); err != nil || !bytes.Equal(magic, []byte(qcow2Magic)) {
		return Image{}, fmt.Errorf("the node image %s is not a qcow2 file", path)
	}
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return Image{path: target, sha256: fmt.Sprintf("%x", sum.Sum(nil))}, err
}
