package main

import (
	"fmt"
	"runtime"

	"github.com/wsbroker/wsbroker/internal/build"
)

type versionCmd struct{}

func (versionCmd) Run() error {
	_, err := fmt.Printf("wsbroker %s %s %s/%s\n", build.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
