package v1alpha1

// ConditionRightsGranted is False while the controller lacks Kubernetes rights, and lists them all.
// It leaves Ready alone: most rights are not needed for a launch.
const ConditionRightsGranted = "RightsGranted"

// AnnotationCRDVersion is on each CRD that the controller wrote. It holds Karpenter's version on
// Karpenter's CRDs, and Joiner's on the others.
const AnnotationCRDVersion = Group + "/crd-version"
