#!/usr/bin/env bash
# Runs inside the image's tree. The sandbox reaches no registry, so its two container images are made here.
set -euo pipefail
cd "$(mktemp -d)"

mkdir -p layer/bin
cp /usr/bin/busybox layer/bin
for applet in $(busybox --list); do
  [[ $applet == busybox ]] || ln -s busybox "layer/bin/$applet"
done
tar -C layer -cf layer.tar bin
cat >config.json <<END
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
END
echo '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["sandbox.invalid/pause:1", "sandbox.invalid/busybox:1"]}]' >manifest.json
tar -cf /usr/local/share/sandbox-images.tar manifest.json config.json layer.tar

cat >>/etc/containerd/config.toml <<END

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "sandbox.invalid/pause:1"
END
systemctl enable sandbox-images

# Like a real cluster's network plug-in, this one is missing from Debian's own folder.
ln /usr/lib/cni/bridge /opt/cni/bin/sandbox-bridge

# Under emulation each of these costs seconds, and the sandbox has no use for it.
systemctl disable ssh.service
systemctl mask ssh.service ssh.socket sshd-keygen.service systemd-timesyncd.service getty.target fstrim.timer modprobe@.service
mkdir -p /etc/systemd/system-generators
ln -s /dev/null /etc/systemd/system-generators/systemd-ssh-generator
