package brokertest

import "golang.org/x/sys/unix"

// LimitDescriptors lowers the running process's `ulimit -n`.
func (p *Process) LimitDescriptors(limit uint64) {
	p.T.Helper()
	if err := unix.Prlimit(p.command.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil); err != nil {
		p.T.Fatal(err)
	}
}
