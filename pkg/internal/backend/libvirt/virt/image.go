package virt

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/digitalocean/go-libvirt"
	"github.com/samber/lo"
	"libvirt.org/go/libvirtxml"
)

// markerOf names the volume that marks an image as complete, which is needed because libvirt cannot rename a finished upload. The
// marker is created last and deleted first. It is a sparse file of the image's length, to reveal an image truncated by a crash.
func markerOf(image string) string { return image + ".verified" }

// HasImage reports whether the pool has a complete, verified image of that name.
func (h *Host) HasImage(ctx context.Context, pool, name string) (bool, error) {
	return queryPool(ctx, h, pool, func(s poolClient) (bool, error) { return s.hasImage(name) })
}

func (s poolClient) hasImage(name string) (bool, error) {
	_, err := s.image(name)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// image describes an image's volume. It returns ErrNotFound if the marker is missing or the image is shorter than the marker.
func (s poolClient) image(name string) (image libvirtxml.StorageVolume, _ error) {
	marker, err := s.describe(markerOf(name))
	if err == nil {
		image, err = s.describe(name)
	}
	if hasCode(err, libvirt.ErrNoStorageVol) || err == nil && lo.FromPtr(image.Physical).Value < lo.FromPtr(marker.Capacity).Value {
		return image, notFoundError{fmt.Sprintf("the pool %s has no image %s", s.pool.Name, name)}
	}
	return image, err
}

// PutImage streams a qcow2 file into the pool and verifies its checksum, unless the pool has the image already. A
// negative size means that the size is unknown. Calls for the same image must not overlap.
func (h *Host) PutImage(ctx context.Context, pool, name, checksum string, size int64, r io.Reader) error {
	// Errors from reading r are returned as the result, because query would treat them as a broken connection to the host.
	fault, err := queryPool(ctx, h, pool, func(s poolClient) (fault, err error) {
		if has, err := s.hasImage(name); has || err != nil {
			return nil, err
		}
		src := &checksumReader{r: r, hash: sha256.New()}
		header := make([]byte, headerSize)
		n, _ := io.ReadFull(src, header)
		if src.err != nil {
			return src.verify(checksum, size), nil
		} else if fault := checkHeader(header[:n]); fault != nil {
			return fault, nil
		}
		if err := s.upload(name, size, io.MultiReader(bytes.NewReader(header), src)); err != nil {
			return nil, err
		}
		if fault := src.verify(checksum, size); fault != nil {
			return fault, s.deleteIfPresent(name)
		}
		_, err = s.replace(markerOf(name), raw, uint64(src.read), "")
		return nil, err
	})
	if _, refused := errors.AsType[*RefusedError](err); refused {
		// The partial upload may have filled the disk, so delete it. If that fails too, the next attempt replaces it.
		_ = h.onPool(ctx, pool, func(s poolClient) error { return s.deleteUnverified(name) })
	}
	return errors.Join(fault, err)
}

func (s poolClient) deleteUnverified(name string) error {
	if has, err := s.hasImage(name); has || err != nil {
		return err
	}
	return s.deleteIfPresent(markerOf(name), name)
}

func (s poolClient) upload(name string, size int64, r io.Reader) error {
	if err := s.deleteIfPresent(markerOf(name), name); err != nil {
		return err
	}
	if pool, err := s.inspect(); err != nil {
		return err
	} else if size > pool.AvailableBytes {
		return refuse("the image has %d MiB, and the pool %s has %d MiB free", size>>20, s.pool.Name, pool.AvailableBytes>>20)
	}
	// Create the volume as qcow2 before overwriting it, so that libvirt reads the virtual disk size from the uploaded header.
	v, err := s.replace(name, qcow2, 1<<20, "")
	if err != nil {
		return err
	}
	return s.StorageVolUpload(v, r, 0, 0, 0)
}

// DeleteImage removes an image, whole or partial, if there is one.
func (h *Host) DeleteImage(ctx context.Context, pool, name string) error {
	return h.onPool(ctx, pool, func(s poolClient) error { return s.deleteIfPresent(markerOf(name), name) })
}

// checksumReader hashes what it reads. It saves a read error and returns io.EOF, as the client library cannot abort an upload cleanly.
type checksumReader struct {
	r    io.Reader
	hash hash.Hash
	read int64
	err  error
}

func (s *checksumReader) Read(into []byte) (int, error) {
	if s.err != nil {
		return 0, io.EOF
	}
	n, err := s.r.Read(into)
	s.hash.Write(into[:n])
	s.read += int64(n)
	if err == nil {
		return n, nil
	} else if !errors.Is(err, io.EOF) {
		s.err = err
	}
	return n, io.EOF
}

func (s *checksumReader) verify(checksum string, size int64) error {
	switch sum := hex.EncodeToString(s.hash.Sum(nil)); {
	case s.err != nil:
		return fmt.Errorf("the download broke off after %d bytes: %w", s.read, s.err)
	case s.read < size:
		return fmt.Errorf("the download ended after %d of %d bytes", s.read, size)
	case sum != checksum:
		return fmt.Errorf("%w: its SHA-256 is %s, not %s", ErrBadImage, sum, checksum)
	}
	return nil
}

// headerSize covers a qcow2 header up to the end of its incompatible_features field.
const headerSize = 80

// checkHeader accepts only a plain, self-contained qcow2 image. A backing or data file could expose any host file to the guest.
func checkHeader(header []byte) error {
	if len(header) < headerSize || string(header[:4]) != "QFI\xfb" {
		return fmt.Errorf("%w: it is not a qcow2 file", ErrBadImage)
	}
	const corrupt, dataFile = 1 << 1, 1 << 2
	version, backingOffset, encryption := binary.BigEndian.Uint32(header[4:]), binary.BigEndian.Uint64(header[8:]), binary.BigEndian.Uint32(header[32:])
	features := lo.Ternary(version == 3, binary.BigEndian.Uint64(header[72:]), 0)
	switch {
	case version != 2 && version != 3:
		return fmt.Errorf("%w: its qcow version is %d, not 2 or 3", ErrBadImage, version)
	case backingOffset != 0:
		return fmt.Errorf("%w: it names a backing file; flatten it with qemu-img convert", ErrBadImage)
	case features&dataFile != 0:
		return fmt.Errorf("%w: it names a data file; flatten it with qemu-img convert", ErrBadImage)
	case encryption != 0:
		return fmt.Errorf("%w: it is encrypted", ErrBadImage)
	case features&corrupt != 0:
		return fmt.Errorf("%w: QEMU has marked it as corrupt", ErrBadImage)
	}
	return nil
}
