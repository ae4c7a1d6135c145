// Package seeded runs property tests from a fixed seed, so that every run tries the same cases.
package seeded

import (
	"flag"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// Check tries a property on some cases. The flags -rapid.seed and -rapid.checks
// choose others. It sets those flags while it runs, so its test must not be parallel.
func Check(t *testing.T, cases int, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]int{"rapid.seed": 1, "rapid.checks": cases} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			_ = f.Value.Set(strconv.Itoa(value)) // both flags are integers
			t.Cleanup(func() { _ = f.Value.Set(f.DefValue) })
		}
	}
	rapid.Check(t, property)
}
