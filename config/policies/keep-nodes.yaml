# Refuses the deletions that would drain a fleet, unless the object has the annotation
# joiner.dev/allow-delete: "true". docs/gitops.md explains it. The chart's value keepNodes installs the same policy.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: joiner-keep-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [DELETE], apiGroups: [karpenter.sh], apiVersions: ["*"], resources: [nodepools]}
      - {operations: [DELETE], apiGroups: [joiner.dev], apiVersions: ["*"], resources: [azurenodeclasses, libvirtnodeclasses]}
      # The objects of a deleted CRD go without passing any policy.
      - {operations: [DELETE], apiGroups: [apiextensions.k8s.io], apiVersions: [v1], resources: [customresourcedefinitions]}
  matchConditions:
    - name: not-allowed
      expression: oldObject.metadata.?annotations[?'joiner.dev/allow-delete'].orValue('') != 'true'
  variables:
    # The request has no name when a whole collection is deleted.
    - name: name
      expression: string(oldObject.metadata.name)
    - name: remedy
      expression: >-
        '; if that is meant, run kubectl annotate ' + request.resource.resource + ' ' + variables.name + ' joiner.dev/allow-delete=true'
  validations:
    - expression: request.resource.group != 'karpenter.sh' || dyn(oldObject).?status.?nodes.orValue(0) == 0
      messageExpression: "'deleting this NodePool would drain all of its nodes at once' + variables.remedy"
    - expression: request.resource.group != 'joiner.dev'
      messageExpression: "'deleting this NodeClass would stop all launches of its NodePools' + variables.remedy"
    - expression: >-
        request.resource.group != 'apiextensions.k8s.io' ||
        !(variables.name in ['nodepools.karpenter.sh', 'nodeclaims.karpenter.sh'] || variables.name.endsWith('.joiner.dev'))
      messageExpression: "'deleting this CRD would delete all of its objects' + variables.remedy"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: joiner-keep-nodes
spec:
  policyName: joiner-keep-nodes
  validationActions: [Deny]
