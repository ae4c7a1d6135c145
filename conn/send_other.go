//go:build !linux

package conn

import "syscall"

// sendNow takes nothing on these systems, so a goroutine writes each batch. That is slower, and otherwise the same.
func sendNow(syscall.RawConn, []run) (int, error) { return 0, nil }

func limitUnsent(syscall.RawConn, bool) {}
