package frames

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestParseWhole(t *testing.T) {
	for text, want := range map[string]uint64{"0": 0, "-0.0": 0, "0e9": 0, "123": 123, "123.0": 123, "1.23E2": 123, "12300e-2": 123, "9.007199254740991e15": MaxSeq} {
		if got, ok := ParseWhole(text); !ok || got != want {
			t.Errorf("%s: got %d, %v", text, got, ok)
		}
	}
	for _, text := range []string{"", "-1", "1.5", "1e-400", "1e400", "123.00000000000000001", "9007199254740992", "9007199254740991.2", `"1"`, "0x10", "1_0", "NaN", "Inf"} {
		if got, ok := ParseWhole(text); ok {
			t.Errorf("%s: got %d", text, got)
		}
	}
}

func TestARequestEncodesOnlyWhatIsSet(t *testing.T) {
	const want = `{"op":"subscribe","channel":"depth","markets":["A"],"since":{"A":4},"depth":10,"account":"sub1"}`
	request := Request{Op: OpSubscribe, Channel: "depth", Markets: []string{"A"}, Since: CursorsByMarket(map[string]uint64{"A": 4}), Depth: WholeOf(10), Account: TextOf("sub1")}
	if got, err := json.Marshal(request); string(got) != want {
		t.Errorf("got %s (%v)", got, err)
	}
}

func FuzzSubjectName(f *testing.F) {
	for _, name := range []string{"A", ".", "..", ".IDX", "a..b.", "%", "%2E", "é"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		spelt := SubjectName(name)
		if NameFromSubject(spelt) != name || name != "" && strings.Contains("."+spelt+".", "..") {
			t.Fatalf("%q is spelt %q", name, spelt)
		}
	})
}
