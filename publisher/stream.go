package publisher

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wsbroker/wsbroker/frames"
)

// A Stream is a channel and, where the channel has them, one market or one account.
type Stream struct {
	Channel string `json:"channel"`
	Market  string `json:"market,omitempty"`
	Account string `json:"account,omitempty"`
	// Interval is the period, such as 5m, on a channel that declares periods.
	Interval string `json:"interval,omitempty"`
}

var hexAddress = regexp.MustCompile(`^0x[0-9a-fA-F]{40}$`)

// canonical is the broker's name for the stream: it lower-cases an account that is a 0x address.
func (s Stream) canonical() Stream {
	if hexAddress.MatchString(s.Account) {
		s.Account = strings.ToLower(s.Account)
	}
	return s
}

func (s Stream) subject(options Options) (string, error) {
	prefix, name := options.MarketPrefix, s.Market
	if s.Account != "" {
		prefix, name = options.AccountPrefix, s.Account
	}
	switch all := s.Channel + s.Interval + name; {
	case s.Channel == "" || strings.Contains(s.Channel+s.Interval, "."):
		return "", fmt.Errorf("publisher: %q needs a channel, and no dot in that or in its interval", s)
	case s.Market != "" && s.Account != "":
		return "", fmt.Errorf("publisher: %q has both a market and an account", s)
	case !utf8.ValidString(all) || strings.ContainsFunc(all, unfitForSubject):
		return "", fmt.Errorf("publisher: the names in %q must be printable, with no space, * or >", s)
	}
	stream := frames.Stream{Topic: frames.Topic{Channel: s.Channel, Market: s.Market}, Interval: s.Interval, Account: s.Account}
	return prefix + "." + stream.Subject(), nil
}

func unfitForSubject(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(" *>", r) }
