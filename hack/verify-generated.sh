#!/usr/bin/env bash
# Fails if make generate would change a file. It generates in a copy, so it
# changes nothing and needs no clean git tree. Needs CONTROLLER_GEN and HELM.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
outputs=(charts config pkg)
cp -RP go.mod go.sum hack "${outputs[@]}" "$copy"
"$copy/hack/generate-api.sh"
"$copy/hack/generate-rbac.sh"

stale=0
for dir in "${outputs[@]}"; do
  diff -ru "$dir" "$copy/$dir" || stale=1
done
if ((stale)); then
  echo "Generated files are out of date: run make generate." >&2
  exit 1
fi
