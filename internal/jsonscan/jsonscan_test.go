package jsonscan

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		``, ` `, `0`, `-`, `-0.5e+3`, `01`, `1.`, `1e`, `.5`, `tru`, `null `, `[]`, `[1,]`, `[,]`, `[1 2]`, `{}`, `{"a"}`, `{"a":}`, `{1:2}`,
		` { "a" : [ 1 , "b" , { } ] , "c":false} `, `"é\u00e9\n"`, `"\u12g4"`, `"\x"`, `"\`, "\"eight by\ttes\"", `"eight bytes and \" more"`, "\"\xff\"",
		strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth), strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		want := json.Valid(data) && utf8.Valid(data)
		if Valid(data) != want {
			t.Fatalf("Valid(%.80q) is not %v", data, want)
		}
		if !want {
			return
		}
		var parts [][]byte
		switch data = bytes.TrimSpace(data); data[0] {
		case '[':
			for element := range Elements(data) {
				parts = append(parts, element)
			}
		case '{':
			for key, value := range Members(data) {
				parts = append(parts, bytes.Join([][]byte{key, value}, []byte(":")))
			}
		default:
			return
		}
		var whole, rebuilt bytes.Buffer
		joined := bytes.Join([][]byte{data[:1], bytes.Join(parts, []byte(",")), data[len(data)-1:]}, nil)
		if json.Compact(&whole, data) != nil || json.Compact(&rebuilt, joined) != nil || whole.String() != rebuilt.String() {
			t.Fatalf("%.80q was walked as %.80q", data, joined)
		}
	})
}

func BenchmarkValid(b *testing.B) {
	trade := []byte(`{"id":"7f3c9a1e-52b4-4d0c-9d55-0a6f1c2b8e47","price":"64210.5","size":"0.015","side":"buy","ts":1776033900007,"maker":false}`)
	for name, valid := range map[string]func([]byte) bool{"jsonscan": Valid, "encoding/json": json.Valid} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				valid(trade)
			}
		})
	}
}
