package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// Lock is one process's exclusive use of a Dir.
//
// It is a POSIX record lock and not a PID file: the kernel drops it however the holder dies, and names the holder
// on request, so a reused PID is never mistaken for a sandbox.
type Lock struct {
	file *os.File
}

// Lock locks the directory for this process, and removes an earlier sandbox's files.
func (d Dir) Lock() (*Lock, error) {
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
	return &Lock{file: f}, nil
}

// DirRemoved reports whether the lock file was removed or replaced. No command can then find the sandbox to stop it.
func (l *Lock) DirRemoved() bool {
	held, err := l.file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(l.file.Name())
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(held, named)
}

func (l *Lock) Release() error { return l.file.Close() }

// Holder returns the PID of the process that has locked the directory, or 0 if none has. The holder itself must
// not call it, because closing any descriptor of the file drops a POSIX lock.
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
