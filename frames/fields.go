package frames

import (
	"bytes"
	"encoding/json"
	"math/big"
	"strconv"
)

// The fields in this file note a bad value and go on. So an id after one is
// still read, and a channel that has no use for the field can ignore it.

// A Whole is an optional whole number from 0 to MaxSeq, however JSON spells it: 123, 123.0 or 1.23e2.
type Whole struct {
	n            uint64
	given, valid bool
}

// WholeOf returns a field that holds n.
func WholeOf(n uint64) Whole { return Whole{n, true, n <= MaxSeq} }

// Given reports whether the field was there, and not null.
func (w Whole) Given() bool { return w.given }

// Get reports false if the field was absent or is no such number.
func (w Whole) Get() (uint64, bool) { return w.n, w.valid }

// MarshalJSON implements json.Marshaler.
func (w Whole) MarshalJSON() ([]byte, error) { return strconv.AppendUint(nil, w.n, 10), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (w *Whole) UnmarshalJSON(data []byte) error {
	*w = Whole{given: string(data) != "null"}
	w.n, w.valid = ParseWhole(string(data))
	return nil
}

// ParseWhole reads a decimal that is exactly a whole number from 0 to MaxSeq.
func ParseWhole(text string) (uint64, bool) {
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n, n <= MaxSeq
	}
	// The float is a cheap bound on the exponent. The fraction then says whether it was rounded.
	rounded, err := strconv.ParseFloat(text, 64)
	if err != nil || len(text) > 40 || !(rounded >= 0 && rounded <= MaxSeq) || !json.Valid([]byte(text)) {
		return 0, false
	}
	if rounded < 1 {
		digits, _, _ := bytes.Cut(bytes.ToLower([]byte(text)), []byte("e"))
		return 0, len(bytes.Trim(digits, "-0.")) == 0
	}
	exact, ok := new(big.Rat).SetString(text)
	return uint64(rounded), ok && exact.IsInt()
}

// A Text is an optional string. An empty one is absent, since that is how many languages write an unset field.
type Text struct {
	text         string
	given, valid bool
}

// TextOf returns a field that holds text, or is absent if text is empty.
func TextOf(text string) Text { return Text{text, text != "", text != ""} }

// Given reports whether the field was there, and not null.
func (t Text) Given() bool { return t.given }

// Get reports false if the field was absent or is no string.
func (t Text) Get() (string, bool) { return t.text, t.valid }

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) { return json.Marshal(t.text) }

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	*t = Text{given: string(data) != "null" && string(data) != `""`}
	t.valid = t.given && json.Unmarshal(data, &t.text) == nil
	return nil
}

// Cursors is the since field: absent, one number, or a number for each market.
type Cursors struct {
	single    *uint64
	byMarket  map[string]*uint64
	malformed bool
}

// CursorAt returns the since field of a request that names one stream.
func CursorAt(seq uint64) Cursors { return Cursors{single: &seq} }

// CursorsByMarket returns the since field of a request that names several.
func CursorsByMarket(seqs map[string]uint64) Cursors {
	c := Cursors{byMarket: make(map[string]*uint64, len(seqs))}
	for market, seq := range seqs {
		c.byMarket[market] = &seq
	}
	return c
}

// MarshalJSON implements json.Marshaler.
func (c Cursors) MarshalJSON() ([]byte, error) {
	if c.single != nil {
		return json.Marshal(c.single)
	}
	return json.Marshal(c.byMarket)
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Cursors) UnmarshalJSON(data []byte) error {
	*c = Cursors{}
	if !bytes.HasPrefix(data, []byte("{")) {
		var cursor Whole
		_ = cursor.UnmarshalJSON(data) // it cannot fail
		c.single = c.check(cursor)
		return nil
	}
	var cursors map[string]Whole
	c.malformed = json.Unmarshal(data, &cursors) != nil
	c.byMarket = make(map[string]*uint64, len(cursors))
	for market, cursor := range cursors {
		c.byMarket[market] = c.check(cursor)
	}
	return nil
}

func (c *Cursors) check(cursor Whole) *uint64 {
	if cursor.valid {
		return &cursor.n
	}
	c.malformed = c.malformed || cursor.given
	return nil
}

// For returns the cursor for a market, or nil.
func (c Cursors) For(market string) *uint64 {
	if c.single != nil {
		return c.single
	}
	return c.byMarket[market]
}

// Names lists the markets that have a cursor of their own, in no order.
func (c Cursors) Names() []string {
	names := make([]string, 0, len(c.byMarket))
	for name, cursor := range c.byMarket {
		if cursor != nil {
			names = append(names, name)
		}
	}
	return names
}
