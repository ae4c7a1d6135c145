//go:build !linux

package main

import (
	"errors"

	"github.com/wsbroker/wsbroker/internal/load"
)

func processUsage(int) (load.Usage, error) { return load.Usage{}, errors.ErrUnsupported }

func peakResident(int) (float64, error) { return 0, errors.ErrUnsupported }
