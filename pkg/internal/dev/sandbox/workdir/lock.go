package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// Claim is one process's hold on a Dir.
//
// It is a POSIX record lock and not a PID file: the kernel drops it however the holder dies, and
// names the holder on request, so a reused PID is never mistaken for a sandbox.
type Claim struct {
	file *os.File
}

// Claim takes the directory for this process and clears an earlier sandbox's files.
func (d Dir) Claim() (*Claim, error) {
	if err := d.checkOurs(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(d.private(), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(d.private("lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	err = syscall.FcntlFlock(f.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK})
	switch {
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.EACCES):
		err = fmt.Errorf("a sandbox is already running in %s: run \"joiner-sandbox down\" on it, or pick another --dir", d)
	case err != nil:
		err = fmt.Errorf("locking %s: %w", f.Name(), err)
	default:
		err = d.reset()
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &Claim{file: f}, nil
}

// Lost reports whether the directory was removed, which leaves nobody able to find the holder.
func (c *Claim) Lost() bool {
	held, err := c.file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(c.file.Name())
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(held, named)
}

// Release gives the directory up.
func (c *Claim) Release() error { return c.file.Close() }

// Holder returns the PID of the process that has claimed the directory, or 0 if none has.
// The holder itself must not ask: closing the file again would drop its lock.
func (d Dir) Holder() (int, error) {
	f, err := os.Open(d.private("lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer f.Close()
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &lock); err != nil {
		return 0, fmt.Errorf("reading the lock on %s: %w", f.Name(), err)
	}
	switch {
	case lock.Type == syscall.F_UNLCK:
		return 0, nil
	case lock.Pid <= 0:
		return 0, fmt.Errorf("the sandbox in %s runs in another container or on another host", d)
	}
	return int(lock.Pid), nil
}
