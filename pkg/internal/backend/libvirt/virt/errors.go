package virt

import (
	"errors"
	"fmt"
	"slices"

	"github.com/digitalocean/go-libvirt"
)

var (
	// ErrNotFound means that libvirt answered that the domain, volume or other object does not exist.
	ErrNotFound = errors.New("not found")
	// ErrBadImage means that an image file is unusable, so downloading the same file again would not help.
	ErrBadImage = errors.New("the image is unusable")

	errClosed = errors.New("the connection to the host is closed")
)

// RefusedError means that the host rejected the call. After an error other than this, ErrNotFound or ErrBadImage,
// the caller cannot know whether the call took effect, or still will.
type RefusedError struct{ Message string }

func (e *RefusedError) Error() string { return e.Message }

func refuse(format string, args ...any) error {
	return &RefusedError{Message: fmt.Sprintf(format, args...)}
}

// notFoundError wraps ErrNotFound, but keeps libvirt's message.
type notFoundError struct{ message string }

func (e notFoundError) Error() string { return e.message }

func (notFoundError) Unwrap() error { return ErrNotFound }

func hasCode(err error, codes ...libvirt.ErrorNumber) bool {
	answer, ok := errors.AsType[libvirt.Error](err)
	return ok && slices.Contains(codes, libvirt.ErrorNumber(answer.Code))
}

func missing(err error) bool {
	return errors.Is(err, ErrNotFound) || hasCode(err,
		libvirt.ErrNoDomain, libvirt.ErrNoStoragePool, libvirt.ErrNoStorageVol, libvirt.ErrNoNetwork, libvirt.ErrNoInterface, libvirt.ErrNoNodeDevice)
}

// answered reports whether err is a definite rejection. libvirt's own failure to reach QEMU or another daemon is not one.
func answered(err error) bool {
	_, fromHost := errors.AsType[libvirt.Error](err)
	_, refused := errors.AsType[*RefusedError](err)
	return refused || missing(err) || errors.Is(err, libvirt.ErrUnsupported) ||
		fromHost && !hasCode(err, libvirt.ErrRPC, libvirt.ErrNoConnect, libvirt.ErrOperationTimeout)
}

// classify turns the client library's errors into this package's.
func classify(err error) error {
	switch {
	case missing(err):
		return notFoundError{err.Error()}
	case answered(err):
		return &RefusedError{Message: err.Error()}
	}
	return err
}
