apiVersion: v2
name: joiner
description: A Karpenter provider that starts the cheapest AKS nodes or libvirt machines that fit pending pods.
type: application
version: 0.1.0
appVersion: "0.1.0"
home: https://github.com/joiner-dev/joiner
keywords: [karpenter, autoscaling, aks, libvirt, gpu]
annotations:
  licenses: Apache-2.0
