package transport

import (
	"compress/flate"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/frames"
)

const plainAnswer = "permessage-deflate; server_no_context_takeover"

var offers = []struct {
	offer, answer string
	agreed        frames.Deflate
}{
	{"", "", frames.NoDeflate},
	{"x-webkit-deflate-frame", "", frames.NoDeflate},
	{"permessage-deflate", plainAnswer, frames.DeflateWithContext},
	{"permessage-deflate; client_max_window_bits", plainAnswer, frames.DeflateWithContext},
	{`Permessage-Deflate ;client_max_window_bits = "10"`, plainAnswer, frames.DeflateWithContext},
	{"permessage-deflate; server_no_context_takeover; client_no_context_takeover", plainAnswer + "; client_no_context_takeover", frames.DeflateEachMessage},
	{"permessage-deflate; server_max_window_bits=15", plainAnswer + "; server_max_window_bits=15", frames.DeflateWithContext},
	{"permessage-deflate; server_max_window_bits=10", "", frames.NoDeflate},
	{"permessage-deflate; client_no_context_takeover; server_max_window_bits=10, permessage-deflate", plainAnswer, frames.DeflateWithContext},
	{"other\npermessage-deflate", plainAnswer, frames.DeflateWithContext},
	{"permessage-deflate; server_max_window_bits", "", frames.NoDeflate},
	{"permessage-deflate; client_max_window_bits=16", "", frames.NoDeflate},
	{"permessage-deflate; client_no_context_takeover=1", "", frames.NoDeflate},
	{"permessage-deflate; client_max_window_bits; client_max_window_bits", "", frames.NoDeflate},
	{"permessage-deflate; unknown", "", frames.NoDeflate},
}

func negotiate(lines string) (string, frames.Deflate) {
	return NegotiateDeflate(http.Header{"Sec-Websocket-Extensions": strings.Split(lines, "\n")})
}

func TestNegotiateDeflate(t *testing.T) {
	for _, test := range offers {
		if answer, agreed := negotiate(test.offer); answer != test.answer || agreed != test.agreed {
			t.Errorf("%q: got %q and %d, want %q and %d", test.offer, answer, agreed, test.answer, test.agreed)
		}
	}
}

func FuzzNegotiateDeflate(f *testing.F) {
	for _, test := range offers {
		f.Add(test.offer)
	}
	f.Fuzz(func(t *testing.T, offer string) {
		answer, agreed := negotiate(offer)
		rest := strings.NewReplacer(plainAnswer, "", "; client_no_context_takeover", "", "; server_max_window_bits=15", "").Replace(answer)
		if rest != "" || (answer == "") != (agreed == frames.NoDeflate) {
			t.Fatalf("got %q and %d", answer, agreed)
		}
	})
}

// Not parallel, since it counts the whole process's allocations.
func TestAMessageOverTheLimitIsNotInflatedWhole(t *testing.T) {
	const inflated = 16 << 20
	input := []byte(frame(fin|rsv1|text, deflated(flate.DefaultCompression, strings.Repeat(" ", inflated))[0]))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, code := parseInPieces(frames.Parser{MaxMessage: 64 << 10, Deflate: frames.DeflateWithContext}, input, len(input))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; code != tooBig || allocated > inflated/16 {
		t.Errorf("closed with %d, after allocating %d bytes", code, allocated)
	}
}
