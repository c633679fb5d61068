# Four pods take turns on each GPU, and share its memory. A pod asks for nvidia.com/gpu: 1.
# It needs the chart's value devicePlugin.enabled=true.
apiVersion: joiner.dev/v1alpha1
kind: AzureNodeClass
metadata:
  name: gpu-time-slices
spec:
  gpu:
    sharing:
      timeSlices: 4
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpu-time-slices
spec:
  template:
    spec:
      nodeClassRef: {group: joiner.dev, kind: AzureNodeClass, name: gpu-time-slices}
      taints:
        - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: joiner.dev/instance-gpu-manufacturer, operator: In, values: [nvidia]}
  limits:
    # This counts slices: four cards.
    nvidia.com/gpu: "16"
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 5m
