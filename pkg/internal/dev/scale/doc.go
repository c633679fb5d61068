// Package scale has the Go benchmarks of Joiner's parts at AKS's limits. Run them with "make bench-go RUN=Scale".
//
// Each runs at 500 and at 5,000 nodes, so that a cost that grows faster than the cluster shows.
package scale
