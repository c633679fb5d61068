package libvirthost

import (
	"os"
	"strings"
	"testing"
)

func TestRunFirmware(t *testing.T) {
	if _, err := os.Stat("/usr/share/qemu/OVMF.fd"); err != nil {
		t.Skip("hack/install-libvirt.sh installs QEMU and its firmware:", err)
	}
	if err := runFirmware(t.Context(), "-accel", "tcg"); err != nil {
		t.Errorf("under software emulation: %v", err)
	}
	if err := runFirmware(t.Context(), "-accel", "gremlins"); err == nil || !strings.Contains(err.Error(), "gremlins") {
		t.Errorf("under an accelerator that QEMU lacks: got %v, want its complaint", err)
	}
	// A BIOS runs on this CPU, which is too old for UEFI. The fault resets the guest, which ends QEMU without an error.
	if err := runFirmware(t.Context(), "-accel", "tcg", "-cpu", "486", "-no-reboot"); err == nil {
		t.Error("a CPU that cannot run the firmware passed")
	}
}
