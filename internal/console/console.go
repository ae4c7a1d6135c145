// Package console is the operator's web page. It is static: all that it shows comes from the admin API.
package console

import (
	"embed"
	"io/fs"
	"net/http"
)

// Path is where the console is served.
const Path = "/console/"

// Trusted Types make the browser refuse any string that a script tries to use as markup.
// The playground's socket goes to the public listener, which is another origin.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self' ws: wss:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed static
var embedded embed.FS

// Register serves the console under Path, and sends a browser there from the root.
func Register(mux *http.ServeMux) {
	mux.Handle("GET "+Path, Handler())
	mux.HandleFunc("GET /{$}", redirect)
	mux.HandleFunc("GET /console", redirect)
}

// redirect is relative, so that it keeps a proxy's path prefix. http.Redirect would make it absolute.
func redirect(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Location", "."+Path)
	w.WriteHeader(http.StatusFound)
}

// Handler serves the files under Path. They hold no secret, and so need none.
func Handler() http.Handler {
	static, _ := fs.Sub(embedded, "static") // fails only for a malformed name
	files := http.StripPrefix(Path, http.FileServerFS(static))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-cache")
		files.ServeHTTP(w, r)
	})
}
