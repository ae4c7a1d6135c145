package policy

import (
	"cmp"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// routes prices calls by name. A key is "GET /fills", "DELETE /orders/*" (that
// path and all below it), a bare name such as "Ledgers", or "*" for the rest.
type routes struct {
	exact    map[string]Operation
	subtrees []subtree // longest first
}

type subtree struct {
	root string
	op   Operation
}

var routePattern = regexp.MustCompile(`^[A-Z]+ ((/[\w.~:@+=-]+)+|(/[\w.~:@+=-]+)*/\*|/)$`)

func (p *Policy) compileRoutes(ps *Problems, at string, costs map[string]Cost) routes {
	r := routes{exact: map[string]Operation{}}
	for _, name := range sorted(costs) {
		ps.Require(name == "*" || ValidSubject(name) || routePattern.MatchString(name), at+"."+name,
			`want a route such as "GET /fills" or "DELETE /orders/*", a name such as "Ledgers", or "*"`)
		op := p.compileCost(ps, at+"."+name, costs[name])
		if root, ok := strings.CutSuffix(name, "/*"); ok {
			r.subtrees = append(r.subtrees, subtree{root, op})
		} else {
			r.exact[name] = op
		}
	}
	slices.SortFunc(r.subtrees, func(a, b subtree) int { return cmp.Compare(len(b.root), len(a.root)) })
	return r
}

func (r *routes) match(name string, prefixes []string) Operation {
	if op, ok := r.exact[name]; ok {
		return op
	}
	name = canonicalRoute(name, prefixes)
	if op, ok := r.exact[name]; ok {
		return op
	}
	for _, s := range r.subtrees {
		if _, ok := below(name, s.root); ok {
			return s.op
		}
	}
	return r.exact["*"]
}

// canonicalRoute undoes the spellings by which a dear route could pass for a cheap one.
func canonicalRoute(name string, prefixes []string) string {
	method, target, ok := strings.Cut(name, " ")
	if !ok {
		return name
	}
	target, _, _ = strings.Cut(strings.TrimSpace(target), "?")
	if plain, err := url.PathUnescape(target); err == nil {
		target = plain
	}
	target = path.Clean("/" + target)
	for _, prefix := range prefixes {
		if rest, ok := below(target, prefix); ok {
			target = cmp.Or(rest, "/")
			break
		}
	}
	return strings.ToUpper(method) + " " + target
}

// below returns what follows root in a path that is root or lies under it.
func below(name, root string) (string, bool) {
	rest, ok := strings.CutPrefix(name, root)
	return rest, ok && (rest == "" || rest[0] == '/')
}
