// Package scale has the Go benchmarks of Joiner's parts at AKS's limits. Run them with "make bench-go RUN=Scale".
//
// Each runs at 500 and at 5,000 nodes, to show any cost that grows faster than the cluster. As tests, they may import any package.
package scale
