package libvirthost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"time"
)

// kvmTrial bounds the test of KVM. Even software emulation runs the firmware in less time.
const kvmTrial = 5 * time.Second

// kvmWorks reports whether KVM can run the guests' UEFI firmware. Inside another virtual machine, /dev/kvm may
// open, and even run a BIOS, and still fail on UEFI.
func kvmWorks(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, kvmTrial)
	defer cancel()
	err := runFirmware(ctx, "-accel", "kvm", "-cpu", "host")
	if err != nil {
		slog.Info("KVM failed its trial, so guests run under software emulation", "error", err)
	}
	return err == nil
}

// runFirmware starts a guest without disks, and ends it once UEFI looks for something to boot.
func runFirmware(ctx context.Context, args ...string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	output := &firmwareOutput{stop: cancel}
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64",
		append(args, "-machine", "q35", "-bios", "OVMF.fd", "-nodefaults", "-display", "none", "-serial", "stdio")...)
	qemu.Stdout, qemu.Stderr = output, output
	if err := qemu.Run(); !output.booting() {
		return errors.Join(fmt.Errorf("the firmware did not finish, and QEMU printed %q", output.text), err)
	}
	return nil
}

type firmwareOutput struct {
	text []byte
	stop func()
}

func (o *firmwareOutput) Write(p []byte) (int, error) {
	if o.text = append(o.text, p...); o.booting() {
		o.stop()
	}
	return len(p), nil
}

// booting reports whether the output shows that UEFI has reached its last phase, Boot Device Selection.
func (o *firmwareOutput) booting() bool { return bytes.Contains(o.text, []byte("BdsDxe")) }
