//go:build !unix

package conn

import "math"

func descriptorLimit() int { return math.MaxInt32 }
