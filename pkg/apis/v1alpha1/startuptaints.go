package v1alpha1

// NodePoolConditionStartupTaintsEnforced is False on a NodePool whose nodes may take a pod before they have its start-up taints.
const NodePoolConditionStartupTaintsEnforced = "StartupTaintsEnforced"
