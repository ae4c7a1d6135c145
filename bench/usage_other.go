//go:build !linux

package main

import (
	"errors"

	"github.com/wsbroker/wsbroker/internal/load"
)

func processUsage(int) (load.Usage, error) { return load.Usage{}, errors.ErrUnsupported }
