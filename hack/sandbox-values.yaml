# The least that the chart's schema accepts, for helm lint and the sandbox's RBAC.
azure:
  subscriptionID: 00000000-0000-0000-0000-000000000000
  resourceGroup: sandbox
  clusterName: sandbox
  identity: managed
