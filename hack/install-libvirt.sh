#!/usr/bin/env bash
# Installs what the tests and the sandbox need to run their own libvirtd. No system service comes with it.
set -euo pipefail

packages=(libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-utils iproute2)
case $(uname -m) in
aarch64) packages+=(qemu-system-arm qemu-efi-aarch64 ipxe-qemu) ;;
*) packages+=(qemu-system-x86 ovmf) ;;
esac

missing=()
for package in "${packages[@]}"; do
	[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

give_up() {
	echo "$1 Install these Debian packages, or their equivalents: ${missing[*]}" >&2
	exit 1
}

if ! command -v apt-get >/dev/null; then
	PATH=$PATH:/usr/sbin command -v libvirtd >/dev/null && command -v qemu-img >/dev/null && exit 0
	give_up "This system has no apt-get."
fi
as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
	sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; } || give_up "Installing needs root."
	as_root=(sudo "${as_root[@]}")
fi
"${as_root[@]}" apt-get update -qq || give_up "apt-get update failed."
"${as_root[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}" || give_up "apt-get install failed."
