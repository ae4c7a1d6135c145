package conn

import (
	"net/netip"
	"testing"
)

var proxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}

func TestResolve(t *testing.T) {
	for _, test := range []struct{ peer, forwardedFor, want string }{
		{"192.0.2.1:5", "198.51.100.1", "192.0.2.1"},
		{"10.0.0.1:5", "", "10.0.0.1"},
		{"10.0.0.1:5", "10.0.0.3, 10.0.0.2", "10.0.0.3"},
		{"[::ffff:10.0.0.1]:5", "192.0.2.1", "192.0.2.1"},
		{"10.0.0.1:5", "192.0.2.1:4711 ,\t10.0.0.2", "192.0.2.1"},
		{"10.0.0.1:5", "[2001:db8::1]:4711", "2001:db8::/64"},
		{"10.0.0.1:5", "[2001:db8::1]", "2001:db8::/64"},
		{"10.0.0.1:5", "fe80::1%eth0", "fe80::/64"},
		{"10.0.0.1:5", "192.0.2.1, unknown", "unresolved"},
		{"10.0.0.1:5", "192.0.2.1,", "unresolved"},
	} {
		if got := resolve(test.peer, []string{test.forwardedFor}, proxies).String(); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func FuzzWhatAClientWritesNeverMovesItsBucket(f *testing.F) {
	for _, forged := range []string{"", "198.51.100.1", "10.0.0.9, ,", "[::1", "\x00,"} {
		f.Add(forged)
	}
	f.Fuzz(func(t *testing.T, forged string) {
		for _, got := range []Address{
			resolve("10.0.0.1:5", []string{forged + ", 192.0.2.1"}, proxies),
			resolve("10.0.0.1:5", []string{forged, "192.0.2.1, 10.0.0.2"}, proxies),
			resolve("192.0.2.1:5", []string{forged}, proxies),
		} {
			if got.String() != "192.0.2.1" {
				t.Fatalf("got %s", got)
			}
		}
	})
}
