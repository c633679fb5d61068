---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: kaitonodeclasses.kaito.sh
spec:
  group: kaito.sh
  names:
    kind: KaitoNodeClass
    listKind: KaitoNodeClassList
    plural: kaitonodeclasses
    shortNames:
    - knc
    singular: kaitonodeclass
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          KaitoNodeClass is the kind that KAITO's NodeClaims refer to. It has no settings, and no
          object of it need exist. The definition is there because Karpenter watches the kind.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: NodeClassStatus is what Joiner observed about a NodeClass.
            properties:
              conditions:
                description: Conditions holds the result of each check.
                items:
                  description: Condition aliases the upstream type and adds additional
                    helper methods
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failedNodes:
                description: FailedNodes records the nodes that have failed to come
                  up, since one last did.
                properties:
                  build:
                    description: Build is what they were made from.
                    properties:
                      classHash:
                        type: string
                      cluster:
                        type: string
                      image:
                        type: string
                      kubernetesVersion:
                        type: string
                      podSubnet:
                        type: string
                      shape:
                        type: string
                      subnet:
                        type: string
                    type: object
                  count:
                    description: Count is the length of the run.
                    format: int32
                    type: integer
                  gpu:
                    description: GPU is true if they all had GPUs. A working node
                      without one then proves nothing.
                    type: boolean
                  lastCause:
                    description: LastCause says what was wrong with it.
                    type: string
                  lastNodeClaim:
                    description: LastNodeClaim names the latest of them.
                    type: string
                  lastTime:
                    description: LastTime is when it was given up.
                    format: date-time
                    type: string
                required:
                - build
                - count
                - lastCause
                - lastNodeClaim
                - lastTime
                type: object
              location:
                description: Location is where the class's machines run.
                type: string
              sizes:
                description: Sizes is the number of sizes that can do all that the
                  class asks for.
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
