package load

import (
	"os/exec"
	"syscall"
)

// Tether makes a child process die with this one, and keeps a terminal's interrupt from reaching it first.
func Tether(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
