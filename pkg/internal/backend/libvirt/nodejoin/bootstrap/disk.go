package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/diskfs/go-diskfs/backend"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
)

const (
	sectorBytes = 512
	// imageBytes is FAT32's 32 reserved sectors plus 2 MiB, which fits the largest user data and template that the CRD
	// allows. The second term must be a multiple of 64 KiB, or the library's allocation tables do not cover it.
	imageBytes = 32*sectorBytes + 2*mib
)

// diskImage builds a FAT file system with the files, in memory. The ISO 9660 libraries need temporary files, but the token must stay
// off disk and the controller's file system is read-only. The image is below FAT32's minimum size: Linux reads it, mtools does not.
func diskImage(label string, files []file) ([]byte, error) {
	disk := newMemoryDisk(make([]byte, imageBytes))
	fat, err := fat32.Create(disk, imageBytes, 0, sectorBytes, label)
	if err != nil {
		return nil, fmt.Errorf("formatting the seed: %w", err)
	}
	for _, f := range files {
		w, err := fat.OpenFile("/"+f.path, os.O_CREATE|os.O_RDWR)
		if err == nil {
			_, err = io.WriteString(w, f.content)
		}
		if err != nil {
			return nil, fmt.Errorf("writing %s to the seed: %w", f.path, err)
		}
	}
	return disk.data, nil
}

// memoryDisk is a backend.Storage of a fixed size.
type memoryDisk struct {
	*bytes.Reader
	data []byte
}

func newMemoryDisk(data []byte) memoryDisk { return memoryDisk{bytes.NewReader(data), data} }

func (d memoryDisk) WriteAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > d.Size() {
		return 0, io.ErrShortWrite
	}
	return copy(d.data[offset:], p), nil
}

func (d memoryDisk) Writable() (backend.WritableFile, error) { return d, nil }
func (memoryDisk) Stat() (fs.FileInfo, error)                { return nil, errors.ErrUnsupported }
func (memoryDisk) Sys() (*os.File, error)                    { return nil, backend.ErrNotSuitable }
func (memoryDisk) Close() error                              { return nil }
