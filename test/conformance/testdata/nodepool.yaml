# Core's own pool for these suites, with its bound on CPUs in Joiner's label.
# The suites set the class, the limits, the budgets and the expiry themselves.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
spec:
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: Never
  template:
    spec:
      requirements:
        - {key: kubernetes.io/os, operator: In, values: [linux]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: joiner.dev/instance-cpu, operator: Lt, values: ["32"]}
