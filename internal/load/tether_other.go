//go:build !linux

package load

import "os/exec"

// Tether does nothing here. The child stays in this process's group, so a terminal's interrupt ends both.
func Tether(*exec.Cmd) {}
