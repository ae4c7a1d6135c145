package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wsbroker/wsbroker/internal/load"
)

// processUsage asks the kernel, so that every server is measured in the same way.
func processUsage(pid int) (load.Usage, error) {
	// This is the clock that clock_getcpuclockid(3) names. It counts nanoseconds, where /proc counts ticks.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &cpu); err != nil {
		return load.Usage{}, err
	}
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return load.Usage{}, err
	}
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	return load.Usage{CPU: time.Duration(cpu.Nano()), Resident: float64(resident * os.Getpagesize())}, err
}

// peakResident is the most bytes that a process has had resident.
func peakResident(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, err = fmt.Sscan(peak, &kibibytes)
	return kibibytes * 1024, err
}
