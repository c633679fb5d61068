#!/usr/bin/env bash
# Gives the sandbox's controller the chart's rights and no more. Needs HELM.
set -euo pipefail
cd "$(dirname "$0")/.."

# Helm's versions differ in the blank lines between documents.
rendered=$("$HELM" template joiner-sandbox charts/joiner --namespace joiner-sandbox \
  --values hack/sandbox-values.yaml --show-only templates/rbac.yaml | sed -e '/^$/d' -e '/^# Source: /d')

cat >pkg/internal/sandbox/manifests/rbac.yaml <<YAML
# Code generated from charts/joiner by make generate. DO NOT EDIT.
$rendered
YAML
