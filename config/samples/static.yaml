# Two T4 machines at all times, whatever pods there are. Change the number with kubectl scale.
apiVersion: joiner.dev/v1alpha1
kind: AzureNodeClass
metadata:
  name: static
spec:
  gpu:
    devicePlugin: Managed
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: static
spec:
  replicas: 2
  template:
    spec:
      nodeClassRef: {group: joiner.dev, kind: AzureNodeClass, name: static}
      taints:
        - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [Standard_NC4as_T4_v3]}
