package natstest

import (
	"flag"
	"runtime"
	"strconv"
)

// OverlapWaits raises the default of -parallel, for a package whose tests mostly wait for timeouts and leases.
// Call it from TestMain.
func OverlapWaits() {
	if err := flag.Set("test.parallel", strconv.Itoa(max(4, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
}
