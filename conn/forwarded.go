package conn

import (
	"iter"
	"net/http"
	"net/netip"
	"strings"
)

// proxies says whose word is taken for a client's address.
type proxies struct {
	trusted []netip.Prefix
	// hops is how many entries are skipped after the trusted ones, for balancers that append their own public address.
	hops int
	// rfc7239 reads Forwarded in place of X-Forwarded-For. A proxy passes on the
	// one that it does not write as the client sent it, so only one may be read.
	rfc7239 bool
}

// clientAddress walks the proxies' list from the right. Entries left of the client's are its own words.
func (p proxies) clientAddress(peer string, header http.Header) Address {
	address := ParseAddress(peer)
	if !address.within(p.trusted) {
		return address
	}
	entries := forwardedFor(header)
	if p.rfc7239 {
		entries = forwarded(header)
	}
	skipped := 0
	for entry := range entries {
		address = ParseAddress(entry)
		if skipped == 0 && address.within(p.trusted) {
			continue
		}
		if skipped == p.hops {
			return address
		}
		skipped++
	}
	if skipped > 0 {
		return Address{} // the list ends among the balancers
	}
	return address
}

// forwardedFor yields the entries of X-Forwarded-For, last first.
func forwardedFor(header http.Header) iter.Seq[string] {
	return func(yield func(string) bool) {
		for list := strings.Join(header.Values("X-Forwarded-For"), ","); list != ""; {
			comma := strings.LastIndexByte(list, ',')
			if entry := list[comma+1:]; !blank(entry) && !yield(entry) {
				return
			}
			list = list[:max(comma, 0)]
		}
	}
}

// forwarded yields the "for" of each element of Forwarded (RFC 7239), last first, or "" for an element with none.
func forwarded(header http.Header) iter.Seq[string] {
	return func(yield func(string) bool) {
		for element := range splitBackward(strings.Join(header.Values("Forwarded"), ","), ',') {
			if blank(element) {
				continue
			}
			node := ""
			for pair := range splitBackward(element, ';') {
				if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(name), "for") {
					node = value
					break
				}
			}
			if !yield(node) {
				return
			}
		}
	}
}

// blank reports an empty element of a list, which RFC 9110 says to ignore.
func blank(element string) bool { return strings.TrimSpace(element) == "" }

// splitBackward splits at separators outside quoted strings. It starts from the
// right, so a quote that a client left open cannot swallow what a proxy appended.
func splitBackward(list string, separator byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		end, quoted := len(list), false
		for i := end - 1; i >= 0; i-- {
			switch {
			case list[i] == '"' && !escaped(list, i):
				quoted = !quoted
			case list[i] == separator && !quoted:
				if !yield(list[i+1 : end]) {
					return
				}
				end = i
			}
		}
		if end > 0 {
			yield(list[:end])
		}
	}
}

// escaped reports whether an odd number of backslashes comes before text[i].
func escaped(text string, i int) bool {
	return (i-len(strings.TrimRight(text[:i], `\`)))%2 == 1
}
