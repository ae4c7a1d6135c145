package policy

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// MaxFigure bounds every count, so that products of figures cannot overflow.
const MaxFigure = 1_000_000_000

// A Limit is a positive count, or Unlimited.
type Limit int

// Unlimited is written "unlimited" in a config file.
const Unlimited Limit = math.MaxInt

func (l Limit) String() string {
	if l == Unlimited {
		return "unlimited"
	}
	return strconv.Itoa(int(l))
}

// Set reads a limit as a config file writes it.
func (l *Limit) Set(text string) error {
	if strings.EqualFold(text, "unlimited") {
		*l = Unlimited
		return nil
	}
	n, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
	if err != nil || n < 1 || n > MaxFigure {
		return errors.New(`want a whole number from 1 to 1000000000, or "unlimited"`)
	}
	*l = Limit(n)
	return nil
}
