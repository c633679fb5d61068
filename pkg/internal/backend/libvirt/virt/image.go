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

// markerOf names the volume that vouches for an image, since libvirt cannot rename one into place. A seal is made
// last and deleted first. It is a hole as long as the image, which shows up an image that a power cut left short.
func markerOf(image string) string { return image + ".verified" }

// HasImage reports whether a PutImage of that name has run to its end.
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

// image returns ErrNotFound for one that is not sealed.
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

// PutImage streams a qcow2 file into a pool, unless that has it already. The size is negative if it is unknown.
// Calls for one image must not overlap.
func (h *Host) PutImage(ctx context.Context, pool, name, checksum string, size int64, r io.Reader) error {
	// The source's fault comes back as a result, because it says nothing about the host.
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
		// What was written may have filled the disk. If this fails too, the next try replaces it.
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
	// Made as qcow2 and then overwritten, so that libvirt reads the disk's size from its header.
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

// checksumReader sums what it reads. It passes a fault off as the end, because the client library cannot abort an upload cleanly.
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
	if err != nil && !errors.Is(err, io.EOF) {
		s.err = err
	}
	if err != nil {
		return n, io.EOF
	}
	return n, nil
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

// headerSize reaches to the end of a qcow2 header's incompatible features.
const headerSize = 80

// checkHeader refuses an image that names another file, which would show that file of the host's to the guest.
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
