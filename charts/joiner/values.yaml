azure:
  # Required: the AKS cluster that Joiner runs in. The resource group is the
  # cluster's own, not its node resource group.
  # subscriptionID: 00000000-0000-0000-0000-000000000000
  # resourceGroup: my-group
  # clusterName: my-cluster

  # workload: a federated token for the pod's service account.
  # managed: an identity assigned to the nodes that Joiner runs on.
  identity: workload
  # The identity's client ID. Required for workload identity.
  # clientID: 00000000-0000-0000-0000-000000000000
  # The identity's tenant, where it is not the cluster's.
  # tenantID: 00000000-0000-0000-0000-000000000000

  # public, usgovernment or china.
  cloud: public
  # Joiner starts no node once the cluster has this many agent pools. AKS allows 100.
  maxPools: 95
  # Lets repair restart a machine. The identity then needs the restart right.
  reboot: false

# No image is published: build the Dockerfile and name your copy here.
image:
  repository: ghcr.io/joiner-dev/joiner
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# NVIDIA's device plug-in, set up for MIG and time slices. AKS brings none by default.
devicePlugin:
  # Runs it, privileged, on Joiner's NVIDIA nodes whose AzureNodeClass leaves the plug-in to you.
  enabled: false
  image: nvcr.io/nvidia/k8s-device-plugin:v0.17.4
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
  # Namespaces that get the plug-in's ConfigMap, for a plug-in that you run there: [gpu-operator].
  configNamespaces: []

# debug, info or error.
logLevel: info

# Karpenter's feature gates, such as {CapacityBuffer: true}. A gate that is not
# listed keeps the controller's default. The chart grants the rights a gate needs.
featureGates: {}

# Both are passed on as written: $(NAME) is not expanded.
extraArgs: []
extraEnv: []

# One replica leads and the others stand by.
replicas: 2
resources:
  requests:
    cpu: 250m
    memory: 512Mi
  limits:
    memory: 1Gi
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - key: CriticalAddonsOnly
    operator: Exists
podLabels: {}
podAnnotations: {}
