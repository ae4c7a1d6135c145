package console

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestRedirectsKeepAProxysPrefix(t *testing.T) {
	mux := http.NewServeMux()
	Register(mux)
	proxy := httptest.NewServer(http.StripPrefix("/ops/edge", mux))
	defer proxy.Close()
	for _, path := range []string{"/", "/console", "/console/", "/console/index.html"} {
		response, err := proxy.Client().Get(proxy.URL + "/ops/edge" + path)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if got := response.Request.URL.Path; got != "/ops/edge/console/" || response.StatusCode != http.StatusOK {
			t.Errorf("%s led to %s, with %s", path, got, response.Status)
		}
	}
}
