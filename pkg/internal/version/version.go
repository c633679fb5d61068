// Package version holds the version of the build.
package version

// Version is set by the Makefile, through the linker.
var Version = "dev"
