package v1alpha1

// The names by which Joiner keeps AKS's upgrades from evicting do-not-disrupt pods.
const (
	// AnnotationUpgradeProtection, when "false" on a pod, its Node or its NodePool, lets AKS's upgrades evict the pod.
	AnnotationUpgradeProtection = Group + "/upgrade-protection"
	// LabelUpgradeProtected is "true" on the pods that Joiner's PodDisruptionBudgets select. Only Joiner sets it.
	LabelUpgradeProtected = Group + "/upgrade-protected"
	// UpgradeBudgetName is the name of Joiner's PodDisruptionBudget in each namespace that has such a pod.
	UpgradeBudgetName = "joiner-do-not-disrupt"
)
