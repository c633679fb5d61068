# The specs take this Deployment for the controller. Its scheduler does not exist, so the pod gets no node, and the
# API server answers the suites' requests for its log without calling a kubelet.
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: kube-system, name: karpenter}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/instance: karpenter}
  template:
    metadata:
      labels: {app.kubernetes.io/instance: karpenter}
    spec:
      schedulerName: none
      containers:
        - name: controller
          image: sandbox.invalid/joiner
          env:
            - {name: FEATURE_GATES, value: CapacityBuffer=true}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {namespace: kube-system, name: karpenter-leader-election}
---
# Specs look for a static pod with this path, to learn that the scheduler has core's configuration, as the sandbox's does.
apiVersion: v1
kind: Pod
metadata: {namespace: kube-system, name: kube-scheduler, labels: {component: kube-scheduler}}
spec:
  schedulerName: none
  containers:
    - name: kube-scheduler
      image: sandbox.invalid/kube-scheduler
      args: [--config=/etc/kubernetes/karpenter-scheduler-config/kube-scheduler-config.yaml]
---
# AKS taints spot nodes, and the specs' pods have no toleration of their own for that.
apiVersion: v1
kind: Namespace
metadata:
  name: default
  annotations:
    scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "kubernetes.azure.com/scalesetpriority", "value": "spot", "effect": "NoSchedule"}]'
