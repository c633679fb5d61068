package libvirthost

import (
	"context"
	"log/slog"
	"os/exec"
	"time"
)

// kvmTrial is ten times what software emulation needs for the same.
const kvmTrial = 5 * time.Second

// kvmWorks runs the firmware of a guest without disks, which gives up and so ends QEMU.
// Inside another virtual machine, /dev/kvm may well open and then get no guest that far.
func kvmWorks(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, kvmTrial)
	defer cancel()
	output, err := exec.CommandContext(ctx, "qemu-system-x86_64", "-accel", "kvm", "-machine", "q35", "-cpu", "host",
		"-nodefaults", "-display", "none", "-boot", "reboot-timeout=0", "-no-reboot").CombinedOutput()
	if err != nil {
		slog.Info("KVM failed its trial, so guests run under software emulation", "error", err, "output", string(output))
	}
	return err == nil
}
