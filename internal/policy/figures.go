package policy

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/wsbroker/wsbroker/frames"
)

// MaxFigure bounds every count, so that products of figures cannot overflow.
const MaxFigure = 1_000_000_000

// ParseFigure reads a whole number from 0 to MaxFigure, however it is spelt: 1000, 1_000, 1000.0 or 1e3.
func ParseFigure(text string) (int, bool) {
	n, ok := frames.ParseWhole(strings.ReplaceAll(strings.TrimPrefix(text, "+"), "_", ""))
	if !ok || n > MaxFigure {
		return 0, false
	}
	return int(n), true
}

// unitWords has each word before those that it begins with.
var unitWords = strings.NewReplacer(
	"seconds", "s", "second", "s", "sec", "s", "minutes", "m", "minute", "m", "min", "m", "hours", "h", "hour", "h", "days", "d", "day", "d")

// ParseDuration also reads "10 s", "10S", "10min" and days of 24 hours. It refuses "1M", which could be a month.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.Join(strings.Fields(text), "")
	if !strings.HasSuffix(text, "M") {
		text = unitWords.Replace(strings.ToLower(text))
	}
	if count, rest, found := strings.Cut(text, "d"); found {
		days, err := strconv.ParseUint(count, 10, 16)
		if err != nil {
			return 0, err
		}
		text = strconv.FormatUint(24*days, 10) + "h" + rest
	}
	return time.ParseDuration(text)
}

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

// Finite returns nil for Unlimited, which JSON answers give as null.
func (l Limit) Finite() *int {
	if l == Unlimited {
		return nil
	}
	return new(int(l))
}

// Set reads a limit as a config file writes it.
func (l *Limit) Set(text string) error {
	if strings.EqualFold(text, "unlimited") {
		*l = Unlimited
		return nil
	}
	n, ok := ParseFigure(text)
	if !ok || n < 1 {
		return errors.New(`want a whole number from 1 to 1000000000, or "unlimited"`)
	}
	*l = Limit(n)
	return nil
}

// A Count is a positive whole number. Zero means that it was not given.
type Count int

func (c Count) String() string { return strconv.Itoa(int(c)) }

// Set reads a count as a config file writes it.
func (c *Count) Set(text string) error {
	var limit Limit
	if limit.Set(text) != nil || limit == Unlimited {
		return errors.New("want a whole number from 1 to 1000000000")
	}
	*c = Count(limit)
	return nil
}

// MaxPeriod bounds windows, penalties and the time that a bucket takes to fill.
const MaxPeriod = 31 * 24 * time.Hour

// A Period is a positive duration. Zero means that it was not given.
type Period time.Duration

func (p Period) String() string { return time.Duration(p).String() }

// Set reads a period as a config file writes it.
func (p *Period) Set(text string) error {
	d, err := ParseDuration(text)
	if err != nil || d < time.Millisecond || d > MaxPeriod {
		return errors.New("want a duration with its unit, such as 60s or 10m, from 1ms to 744h")
	}
	*p = Period(d)
	return nil
}

// A Rate is tokens in a period, written as 20/s, 0.33/s or 30/2s.
type Rate struct {
	Tokens float64
	Per    Period
}

// PerSecond returns the rate in tokens a second, or 0 if it was not given.
func (r Rate) PerSecond() float64 {
	if r.Per == 0 {
		return 0
	}
	return r.Tokens / time.Duration(r.Per).Seconds()
}

func (r Rate) String() string {
	per := r.Per.String()
	if per == "1s" {
		per = "s"
	}
	return strconv.FormatFloat(r.Tokens, 'f', -1, 64) + "/" + per
}

// Set reads a rate as a config file writes it.
func (r *Rate) Set(text string) error {
	count, per, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "/")
	if strings.IndexFunc(per, unicode.IsLetter) == 0 {
		per = "1" + per
	}
	tokens, err := strconv.ParseFloat(strings.ReplaceAll(count, "_", ""), 64)
	if inRange := tokens > 0 && tokens <= MaxFigure; err != nil || !inRange || r.Per.Set(per) != nil {
		return errors.New("want a positive rate, such as 20/s, 0.33/s, 600/m or 30/2s")
	}
	r.Tokens = tokens
	return nil
}
