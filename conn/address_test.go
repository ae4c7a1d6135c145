package conn

import (
	"net/http"
	"net/netip"
	"testing"
)

var private = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}

func TestForwardedFor(t *testing.T) {
	for _, test := range []struct {
		peer, list string
		hops       int
		want       string
	}{
		{"192.0.2.1:5", "198.51.100.1", 0, "192.0.2.1"},
		{"10.0.0.1:5", "", 0, "10.0.0.1"},
		{"10.0.0.1:5", "10.0.0.3, 10.0.0.2", 0, "10.0.0.3"},
		{"[::ffff:10.0.0.1]:5", "192.0.2.1", 0, "192.0.2.1"},
		{"10.0.0.1:5", "192.0.2.1:4711 ,\t10.0.0.2", 0, "192.0.2.1"},
		{"10.0.0.1:5", "[2001:db8::1]:4711", 0, "2001:db8::/64"},
		{"10.0.0.1:5", "[2001:DB8::1]", 0, "2001:db8::/64"},
		{"10.0.0.1:5", `"192.0.2.1"`, 0, "192.0.2.1"},
		{"10.0.0.1:5", "fe80::1%eth0", 0, "fe80::/64"},
		{"10.0.0.1:5", "192.0.2.1, unknown", 0, "unresolved"},
		{"10.0.0.1:5", "192.0.2.1 , ,", 0, "192.0.2.1"},

		{"10.0.0.1:5", "192.0.2.1,,203.0.113.7", 1, "192.0.2.1"},
		{"10.0.0.1:5", "198.51.100.1, 192.0.2.1, 203.0.113.7, 10.0.0.2", 1, "192.0.2.1"},
		{"10.0.0.1:5", "198.51.100.1, 10.0.0.9, 203.0.113.7", 1, "10.0.0.9"},
		{"10.0.0.1:5", "192.0.2.1, 203.0.113.8, 203.0.113.7", 2, "192.0.2.1"},
		{"10.0.0.1:5", "203.0.113.7", 1, "unresolved"},
		{"10.0.0.1:5", "", 1, "10.0.0.1"},
		{"192.0.2.1:5", "198.51.100.1, 203.0.113.7", 1, "192.0.2.1"},
	} {
		header := http.Header{"X-Forwarded-For": {test.list}, "Forwarded": {"for=198.51.100.9"}}
		if got := (proxies{trusted: private, hops: test.hops}).clientAddress(test.peer, header).String(); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestForwarded(t *testing.T) {
	for list, want := range map[string]string{
		``:                "10.0.0.1",
		`for=192.0.2.1, `: "192.0.2.1",
		`proto=https; For="192.0.2.1:_a";by=_edge`:     "192.0.2.1",
		`for="[2001:db8:cafe::17]:4711"`:               "2001:db8:cafe::/64",
		`for=198.51.100.1, for=192.0.2.1,for=10.0.0.2`: "192.0.2.1",
		`for=192.0.2.1;host="a,for=198.51.100.1"`:      "192.0.2.1",
		`for=192.0.2.1;host="a\";for=198.51.100.1"`:    "192.0.2.1",
		`for="198.51.100.1, for=192.0.2.1`:             "192.0.2.1",
		`for=198.51.100.1, for=_hidden`:                "unresolved",
		`for=198.51.100.1, proto=https`:                "unresolved",
	} {
		header := http.Header{"Forwarded": {list}, "X-Forwarded-For": {"198.51.100.9"}}
		if got := (proxies{trusted: private, rfc7239: true}).clientAddress("10.0.0.1:5", header).String(); got != want {
			t.Errorf("%s: got %s, want %s", list, got, want)
		}
	}
}

func FuzzWhatAClientWritesNeverMovesItsBucket(f *testing.F) {
	for _, forged := range []string{"", "198.51.100.1", "10.0.0.9, ,", "[::1", "\x00,", `for="\`} {
		f.Add(forged)
	}
	plain, hop, standard := proxies{trusted: private}, proxies{trusted: private, hops: 1}, proxies{trusted: private, rfc7239: true}
	f.Fuzz(func(t *testing.T, forged string) {
		for _, got := range []Address{
			plain.clientAddress("10.0.0.1:5", http.Header{"X-Forwarded-For": {forged + ", 192.0.2.1"}}),
			plain.clientAddress("10.0.0.1:5", http.Header{"X-Forwarded-For": {forged, "192.0.2.1, 10.0.0.2"}}),
			plain.clientAddress("192.0.2.1:5", http.Header{"X-Forwarded-For": {forged}}),
			hop.clientAddress("10.0.0.1:5", http.Header{"X-Forwarded-For": {forged + ",192.0.2.1,203.0.113.7"}}),
			standard.clientAddress("10.0.0.1:5", http.Header{"Forwarded": {forged + `, for="192.0.2.1:9";proto=https`}}),
		} {
			if got.String() != "192.0.2.1" {
				t.Fatalf("got %s", got)
			}
		}
	})
}
