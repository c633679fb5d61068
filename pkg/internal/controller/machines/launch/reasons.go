package launch

// Reasons for which a launch is given up after the platform has accepted it.
const (
	ReasonNoVMCreated           = "NoVMCreated"
	ReasonLaunchFailed          = "LaunchFailed"
	ReasonNodeNeverJoined       = "NodeNeverJoined"
	ReasonLaunchTimeout         = "LaunchTimeout"
	ReasonInitializationTimeout = "InitializationTimeout"
)

// WasPaidFor reports whether a launch that failed for this reason cost money. A shortage or a refusal costs none.
func WasPaidFor(reason string) bool {
	switch reason {
	case ReasonLaunchFailed, ReasonNodeNeverJoined, ReasonLaunchTimeout, ReasonInitializationTimeout:
		return true
	default:
		return false
	}
}
