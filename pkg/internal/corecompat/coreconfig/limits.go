package coreconfig

import (
	"math"
	"time"
)

const (
	// RegistrationTimeout is how long core gives a claim to launch and register, before it deletes the claim.
	RegistrationTimeout = 15 * time.Minute
	// NewNodeTimeout is just under the shortest time that core gives a new node, which is 10 minutes for a replacement.
	NewNodeTimeout = 9*time.Minute + 30*time.Second
	// FailedReplacementDelay is how long core may take to give up a disruption command whose replacement is gone.
	FailedReplacementDelay = 15 * time.Second
)

// TooManyUnhealthy reports whether core repairs no node of a NodePool, because over a fifth of them are unhealthy.
func TooManyUnhealthy(unhealthy, total int) bool {
	return unhealthy > int(math.Ceil(0.2*float64(total)))
}
