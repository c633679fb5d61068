// Package version holds the version of the build. It imports nothing of Joiner's.
package version

import "runtime/debug"

// Version is set by the Makefile, through the linker. Any other build takes the version that the go command recorded.
var Version string

func init() {
	if Version == "" {
		info, _ := debug.ReadBuildInfo()
		Version = recorded(info)
	}
}

// recorded is the module's version: the one given to go install, or the tag or commit of a checkout.
func recorded(info *debug.BuildInfo) string {
	if info == nil || info.Main.Version == "" || info.Main.Version == "(devel)" {
		return "dev"
	}
	return info.Main.Version
}
