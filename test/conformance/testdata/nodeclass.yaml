apiVersion: joiner.dev/v1alpha1
kind: AzureNodeClass
metadata:
  name: default
spec: {}
