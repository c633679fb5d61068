// Package speedups leaves out work that changes no outcome, in the Kubernetes client, the logger and some of core's controllers.
package speedups
