package book

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/jsonscan"
)

func mustParse(t testing.TB, shape *Shape, payload string) *Message {
	t.Helper()
	m, err := Parse(shape, []byte(payload), 1<<20)
	if err != nil {
		t.Fatalf("%s: %v", payload, err)
	}
	return m
}

func TestLevelsKeepTheirTextAndCompareExactly(t *testing.T) {
	b := mustParse(t, Levels, ` {"asks":[["1e2","1"],[-0.5,2],["0.30000000000000001","3"],["0.3","4","x"]],"type":"snapshot",
		"bids":[["99","1"],["100.50","2"],["-1","3"],["7","0.0"]],"ts":1} `).Snapshot
	changes, err := b.Apply(mustParse(t, Levels, `{"type":"delta","bids":[[100.5,"9"],["99.000","0"],["5","0"]],"asks":null,"crc":[2]}`), 10, nil)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := string(b.AppendSnapshot(nil)),
		`{"type":"snapshot","bids":[[100.5,"9"],["-1","3"]],"asks":[[-0.5,2],["0.3","4","x"],["0.30000000000000001","3"],["1e2","1"]],"crc":[2]}`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if got, want := string(b.AppendDelta(nil, changes)), `{"type":"delta","bids":[[100.5,"9"],["99","0"]],"crc":[2]}`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestASnapshotOfRowsBecomesItsDifference(t *testing.T) {
	b := mustParse(t, Rows, `{"type":"snapshot","rows":{"o1":{"p":1},"o\u0032":{"p":2},"a long id, one":1,"a long id, two":2}}`).Snapshot
	changes, _ := b.Apply(mustParse(t, Rows, `{"type":"snapshot","rows":{"o2":null,"o3":[],"o1":{"p":1},"a long id, two":2}}`), 10, nil)
	if got, want := string(b.AppendDelta(nil, changes)), `{"type":"delta","rows":{"a long id, one":null,"o\u0032":null,"o3":[]}}`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

var malformed = map[string]string{
	`[]`:                                               "not a JSON object",
	`{"bids":[]}`:                                      `type is ""`,
	`{"type":"Snapshot"}`:                              `type is "Snapshot"`,
	`{"type":"delta","Bids":[]}`:                       "lower case",
	`{"type":"delta","bids":[],"bids":[]}`:             "twice",
	`{"type":"delta","bids":{}}`:                       "array of levels",
	`{"type":"delta","bids":["1","2"]}`:                "price and size",
	`{"type":"delta","bids":[["1"]]}`:                  "price and size",
	`{"type":"delta","bids":[["NaN","1"]]}`:            "price that is not",
	`{"type":"delta","asks":[["1",null]]}`:             "size that is not",
	`{"type":"delta","asks":[["1",""]]}`:               "size that is not",
	`{"type":"delta","asks":[["1e999999999999","1"]]}`: "beyond",
	`{"type":"delta","asks":[[1e-101,"1"]]}`:           "beyond",
	`{"type":"delta","asks":[["` + strings.Repeat("9", 101) + `","1"]]}`: "100 characters",
	`{"type":"snapshot","asks":[[1,1],[2,1],[3,1]]}`:                     "max_entries is 2",
}

func TestAMalformedMessageNamesItsFault(t *testing.T) {
	for payload, want := range malformed {
		if _, err := Parse(Levels, []byte(payload), 2); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", payload, err, want)
		}
	}
}

// Whatever is published, a book changes whole or not at all, and encodes to what parses back to it.
func FuzzPayload(f *testing.F) {
	for payload := range malformed {
		f.Add(payload, false)
	}
	f.Add(`{"type":"delta","bids":[["1","0"],[2,"5"],[ 3 , 1 ],["4",1],["5",1]],"x":{}}`, false)
	f.Add(`{"type":"delta","rows":{"a":null,"":1,"\ud800":2}}`, true)
	f.Fuzz(func(t *testing.T, payload string, table bool) {
		shape, start := Levels, `{"type":"snapshot","bids":[["1","1"],["2","2"]],"asks":[["9","1"]],"ts":1}`
		if table {
			shape, start = Rows, `{"type":"snapshot","rows":{"a":1,"b":2}}`
		}
		if !jsonscan.Valid([]byte(payload)) {
			return
		}
		m, err := Parse(shape, []byte(payload), 4)
		if err != nil {
			return
		}
		b, follower := mustParse(t, shape, start).Snapshot, mustParse(t, shape, start).Snapshot
		before, window := string(b.AppendSnapshot(nil)), b.Window(0)
		changes, err := b.Apply(m, 4, nil)
		after := b.AppendSnapshot(nil)
		if err != nil && string(after) != before || b.Len() > 4 || len(after) > b.SnapshotSize() || !json.Valid(after) {
			t.Fatalf("%s became %s (%v)", before, after, err)
		}
		window.Note(changes)
		delta := string(b.AppendDelta(nil, window.Advance(nil)))
		if _, err := follower.Apply(mustParse(t, shape, delta), 8, nil); err != nil || !follower.Equal(mustParse(t, shape, string(after)).Snapshot) {
			t.Fatalf("%s does not turn %s into %s", delta, before, after)
		}
	})
}

func FuzzDecimalsOrderAsFractionsDo(f *testing.F) {
	seeds := []string{"0", "-0.0e5", "1", "1.0", "10", "0.1", "-0.1", "-0.11", "-0.1000000000001", "-0.10000000000011", "+.5", "5.", "007", "1E-100", "9.9e100",
		"123456789012", "123456789012.01", "1.0001", "1.000001", "", ".", "1e", "0x10", "1_0"}
	for _, a := range seeds {
		for _, b := range seeds {
			f.Add(a, b)
		}
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		var keys [2]key
		var exact [2]*big.Rat
		for i, text := range []string{a, b} {
			var scratch [maxDecimalLength]byte
			d, err := parseDecimal([]byte(`"`+text+`"`), &scratch)
			if err != nil {
				return
			}
			keys[i] = d.key()
			if exact[i], _ = new(big.Rat).SetString(text); exact[i] == nil {
				t.Fatalf("accepted %q", text)
			}
		}
		if order := exact[0].Cmp(exact[1]); keys[0].before(keys[1]) != (order < 0) || (keys[0] == keys[1]) != (order == 0) {
			t.Fatalf("%s and %s compare as %d, but have the keys %x", a, b, order, keys)
		}
	})
}

// BenchmarkDelta parses and applies a change to a level anywhere in the book.
func BenchmarkDelta(b *testing.B) {
	for _, levels := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(levels), func(b *testing.B) {
			random := rand.New(rand.NewPCG(1, 2))
			book := newBook(Levels)
			deltas := make([][]byte, 1<<17)
			for i := range deltas {
				deltas[i] = fmt.Appendf(nil, `{"type":"delta","asks":[["%d.5","%d"]],"ts":1776033900007}`, 1000+i%levels, 1+random.IntN(999))
				_, _ = book.Apply(mustParse(b, Levels, string(deltas[i])), levels, nil)
			}
			random.Shuffle(len(deltas), func(i, j int) { deltas[i], deltas[j] = deltas[j], deltas[i] })
			var changes []Change
			for i := 0; b.Loop(); i++ {
				m, _ := Parse(Levels, deltas[i%len(deltas)], levels)
				changes, _ = book.Apply(m, levels, changes[:0])
			}
		})
	}
}
