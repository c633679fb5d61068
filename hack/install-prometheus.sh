#!/usr/bin/env bash
# Usage: install-prometheus.sh DIR
#
# Puts prometheus and promtool into DIR. It needs no root, and starts no service.
# conda-forge's package has no promtool, and go install refuses Prometheus's module.
set -euo pipefail
dir=$1
version=2.53.5
releases=${PROMETHEUS_RELEASES:-https://github.com/prometheus/prometheus/releases/download}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bin=$work/usr/bin

from_path() {
  ln -s "$(command -v prometheus)" "$(command -v promtool)" "$bin"
}

from_apt() (
  cd "$work"
  mkdir -p lists/partial cache
  # apt gets package lists of its own, because the system's may be missing, and only root can update them.
  own=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
  apt-get -qq "${own[@]}" update
  # Newer distributions have promtool in a package of its own.
  apt-cache "${own[@]}" pkgnames prom | grep -x -e prometheus -e promtool | xargs apt-get -qq "${own[@]}" download
  for package in *.deb; do
    dpkg-deb --extract "$package" .
  done
)

from_release() {
  local name want got
  name=prometheus-$version.$(go env GOHOSTOS)-$(go env GOHOSTARCH)
  curl -fsSL -o "$work/archive" "$releases/v$version/$name.tar.gz"
  want=$(curl -fsSL "$releases/v$version/sha256sums.txt" | awk -v file="$name.tar.gz" '$2 == file {print $1}')
  got=$(if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$work/archive")
  if [[ ${got%% *} != "$want" ]]; then
    echo "$name.tar.gz does not have the SHA-256 that the release lists." >&2
    exit 1
  fi
  tar -xzf "$work/archive" -C "$bin" --strip-components 1 "$name/prometheus" "$name/promtool"
}

mkdir -p "$bin" "$dir"
if command -v prometheus >/dev/null && command -v promtool >/dev/null; then
  from_path
elif command -v apt-get >/dev/null && [[ -z ${PROMETHEUS_RELEASES:-} ]]; then
  from_apt
else
  from_release
fi
# promtool is installed last, because make takes it as the sign that both programs are there.
mv "$bin"/{prometheus,promtool} "$dir"
