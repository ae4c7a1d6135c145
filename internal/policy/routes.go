package policy

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// routes prices calls by name. A key is a bare name such as "Ledgers", "*" for the
// rest, or a route: "GET /fills", "/keys" (any method), "GET /orders/{id}" (any one
// segment) or "DELETE /orders/*" (that path and all below it).
type routes struct {
	exact map[string]Operation
	// folded is exact by lower-case keys, so that a dear call cannot pass for a cheap one by its case.
	folded   map[string]Operation
	patterns []pattern // most specific first
}

// A pattern is a route that matches more than one request. It is in lower case.
type pattern struct {
	method   string   // empty for any
	segments []string // an empty one matches any
	subtree  bool
	op       Operation
}

const (
	routeSegment = `/([\w.~:@+=-]+|\{\w+\})`
	routeRule    = `want a route such as "GET /fills", "GET /orders/{id}" or "DELETE /orders/*", a name such as "Ledgers", or "*"`
)

var (
	routeSyntax   = regexp.MustCompile(`^([A-Z]+ )?((` + routeSegment + `)+|(` + routeSegment + `)*/\*|/)$`)
	schemeAndHost = regexp.MustCompile(`^\w+://[^/]*`)
)

// compileRoutes indexes costs, beside the operations that are priced elsewhere and the aliases of both.
func (p *Policy) compileRoutes(ps *Problems, at string, costs map[string]Cost, others map[string]Operation) routes {
	priced := map[string]Operation{}
	maps.Copy(priced, others)
	for _, name := range sorted(costs) {
		ps.Require(name == "*" || ValidSubject(name) || routeSyntax.MatchString(name), at+"."+name, routeRule)
		priced[name] = p.compileCost(ps, at+"."+name, costs[name])
	}
	r := routes{exact: map[string]Operation{}, folded: map[string]Operation{}}
	for _, name := range sorted(priced) {
		r.add(name, priced[name])
	}
	for _, name := range sorted(priced) {
		for _, alias := range p.Costs.Aliases[name] {
			r.add(alias, priced[name])
		}
	}
	slices.SortStableFunc(r.patterns, func(a, b pattern) int { return slices.Compare(b.specificity(), a.specificity()) })
	return r
}

func (p *Policy) checkAliases(ps *Problems) {
	aliasOf := map[string]string{}
	for _, name := range sorted(p.Costs.Aliases) {
		path := "costs.aliases." + name
		for _, alias := range p.Costs.Aliases[name] {
			ps.Require(ValidSubject(alias) || routeSyntax.MatchString(alias), path, "got %q: %s", alias, routeRule)
			ps.Require(aliasOf[alias] == "", path, "%q is already an alias of %s", alias, aliasOf[alias])
			aliasOf[alias] = name
		}
	}
}

// add keeps the first price that a key is given.
func (r *routes) add(key string, op Operation) {
	if _, taken := r.exact[key]; taken {
		return
	}
	r.exact[key] = op
	key = strings.ToLower(key)
	if _, taken := r.folded[key]; !taken {
		r.folded[key] = op
	}
	if strings.HasPrefix(key, "/") || strings.HasSuffix(key, "/*") || strings.Contains(key, "{") {
		r.patterns = append(r.patterns, newPattern(key, op))
	}
}

func newPattern(route string, op Operation) pattern {
	route, subtree := strings.CutSuffix(route, "/*")
	method, target, _ := strings.Cut(route, "/")
	p := pattern{strings.TrimSpace(method), segmentsOf(target), subtree, op}
	for i, segment := range p.segments {
		if segment[0] == '{' {
			p.segments[i] = ""
		}
	}
	return p
}

func segmentsOf(target string) []string {
	return strings.FieldsFunc(target, func(r rune) bool { return r == '/' })
}

// specificity ranks patterns: the longer path, then a whole path before a subtree,
// then the fewer placeholders, then one method before any.
func (p pattern) specificity() []int {
	whole, placeholders := 1, 0
	if p.subtree {
		whole = 0
	}
	for _, segment := range p.segments {
		if segment == "" {
			placeholders++
		}
	}
	return []int{len(p.segments), whole, -placeholders, len(p.method)}
}

func (p pattern) matches(method string, segments []string) bool {
	if p.subtree && len(segments) > len(p.segments) {
		segments = segments[:len(p.segments)]
	}
	return (p.method == "" || p.method == method) &&
		slices.EqualFunc(p.segments, segments, func(want, got string) bool { return want == "" || want == got })
}

func (r *routes) match(name string, prefixes []string) Operation {
	if op, ok := r.find(strings.TrimSpace(name)); ok {
		return op
	}
	method, target, ok := parseRoute(name)
	if !ok {
		return r.exact["*"]
	}
	target, prefixed := trimPathPrefix(target, prefixes)
	if op, ok := r.find(cmp.Or(method, "GET") + " " + target); ok {
		return op
	}
	// An API in the manner of RPC puts its names under a prefix.
	if op, ok := r.find(target[1:]); ok && prefixed {
		return op
	}
	method, segments := strings.ToLower(method), segmentsOf(strings.ToLower(target))
	for _, p := range r.patterns {
		if p.matches(method, segments) {
			return p.op
		}
	}
	return r.exact["*"]
}

func (r *routes) find(key string) (Operation, bool) {
	op, ok := r.exact[key]
	if !ok {
		op, ok = r.folded[strings.ToLower(key)]
	}
	return op, ok
}

// parseRoute reads a request line, or a path alone, and undoes the spellings by which a dear route could pass for a cheap one.
func parseRoute(line string) (method, target string, ok bool) {
	switch words := strings.Fields(line); {
	case len(words) > 1:
		method, target = strings.ToUpper(words[0]), words[1]
	case len(words) == 1 && strings.Contains(words[0], "/"):
		target = words[0]
	default:
		return "", "", false
	}
	if end := strings.IndexAny(target, "?#"); end >= 0 {
		target = target[:end]
	}
	if !strings.HasPrefix(target, "/") {
		target = schemeAndHost.ReplaceAllString(target, "")
	}
	if plain, err := url.PathUnescape(target); err == nil {
		target = plain
	}
	return method, path.Clean("/" + target), true
}

func trimPathPrefix(target string, prefixes []string) (rest string, trimmed bool) {
	for _, prefix := range prefixes {
		if n := len(prefix); len(target) >= n && strings.EqualFold(target[:n], prefix) && (len(target) == n || target[n] == '/') {
			return cmp.Or(target[n:], "/"), true
		}
	}
	return target, false
}
