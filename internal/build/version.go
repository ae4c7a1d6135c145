// Package build says which build this is.
package build

import "runtime/debug"

// release is set by the linker in release archives and images.
var release string

// Version is the release, or else the module version that Go recorded.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
