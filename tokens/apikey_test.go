package tokens

import (
	"encoding/hex"
	"strings"
	"testing"
)

func TestTheDocumentedSignature(t *testing.T) {
	secret, _ := hex.DecodeString(strings.Repeat("00112233445566778899aabbccddeeff", 2))
	const want = "51f4b16c595247a28e38e781e97edc8d333e4d2429c913349affc2b74be52d12"
	if got := hex.EncodeToString(signRequest(secret, "1776033900000", "POST", "/ws/token", "", nil)); got != want {
		t.Errorf("got %s", got)
	}
}
