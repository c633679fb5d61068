#!/bin/sh
# A sandbox runs this as its controller. It starts Joiner, or with --floor=CATALOG the kwok provider, so that
# both get the same account, environment and share of the CPU. Both binaries lie beside this script.
for arg; do
	case $arg in
	--floor=*) catalog=${arg#*=} ;;
	--kubeconfig=*) kubeconfig=${arg#*=} ;;
	--system-namespace=*) namespace=${arg#*=} ;;
	--metrics-bind-address=*) port=${arg##*:} ;;
	esac
done
if [ -z "$catalog" ]; then
	exec "${0%/*}/joiner" "$@"
fi
KUBECONFIG=$kubeconfig exec "${0%/*}/kwok" --instance-types-file-path="$catalog" --metrics-port="$port" --health-probe-port=0 \
	--leader-election-name=joiner --leader-election-namespace="$namespace" --enable-profiling
