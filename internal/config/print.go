package config

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// YAML writes every setting as a file that stands alone and loads to the same
// settings. Secrets are left out, with a comment in their place.
func (c *Config) YAML() string {
	shown := *c
	shown.NATS.URLs = nil
	for _, url := range c.NATS.URLs {
		shown.NATS.URLs = append(shown.NATS.URLs, withoutCredentials(url))
	}
	shown.Tokens.JWT.JWKSURL = withoutCredentials(c.Tokens.JWT.JWKSURL)

	var out strings.Builder
	fmt.Fprintf(&out, "policy: %s # Started from %s, and written out in full.\n", noPolicy, c.Base)
	for _, s := range settingsOf(reflect.ValueOf(shown)) {
		if s.key != "policy" {
			s.write(&out, "")
		}
	}
	return out.String()
}

var (
	urlUser  = regexp.MustCompile(`://.*@`)
	urlQuery = regexp.MustCompile(`\?.*`)
	// plainText is what YAML reads back unchanged without quotes, in a block or between braces.
	plainText = regexp.MustCompile(`^[\w./][\w./+=-]*( /[\w./*-]*)?$`)
)

func withoutCredentials(url string) string {
	return urlQuery.ReplaceAllString(urlUser.ReplaceAllString(url, "://hidden@"), "?hidden")
}

type setting struct {
	key   string
	value reflect.Value
}

// settingsOf lists the keys of a struct or a map.
func settingsOf(v reflect.Value) (settings []setting) {
	if v.Kind() == reflect.Map {
		for key, value := range v.Seq2() {
			settings = append(settings, setting{key.String(), reflect.Indirect(value)})
		}
		slices.SortFunc(settings, func(a, b setting) int { return strings.Compare(a.key, b.key) })
		return settings
	}
	for _, field := range reflect.VisibleFields(v.Type()) {
		key, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if value := v.FieldByIndex(field.Index); key != "" && key != "-" && (option != "omitempty" || !value.IsZero()) {
			settings = append(settings, setting{key, value})
		}
	}
	return settings
}

func (s setting) write(out *strings.Builder, indent string) {
	const width = 80
	if secret, ok := s.value.Interface().(Secret); ok && secret != "" {
		fmt.Fprintf(out, "%s# %s is set, and hidden\n", indent, s.key)
		return
	}
	line := indent + quote(s.key) + ": " + inline(s.value)
	// Secrets are at most two levels down, in mappings that are never put on one line.
	shallow := len(indent) == 0 || s.key == "jwt"
	isMapping := !isScalar(s.value.Type()) && s.value.Kind() != reflect.Slice
	if !isMapping || len(settingsOf(s.value)) == 0 || !shallow && len(line) <= width {
		fmt.Fprintln(out, line)
		return
	}
	fmt.Fprintf(out, "%s%s:\n", indent, quote(s.key))
	for _, inner := range settingsOf(s.value) {
		inner.write(out, indent+"  ")
	}
}

// inline writes a value on one line.
func inline(v reflect.Value) string {
	var parts []string
	switch {
	case v.IsZero() && v.Kind() == reflect.String:
		return `""`
	case isScalar(v.Type()):
		return quote(fmt.Sprint(v.Interface()))
	case v.Kind() == reflect.Slice:
		for _, item := range v.Seq2() {
			parts = append(parts, inline(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	for _, s := range settingsOf(v) {
		parts = append(parts, quote(s.key)+": "+inline(s.value))
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func quote(text string) string {
	if plainText.MatchString(text) && !strings.EqualFold(text, "null") && !strings.HasPrefix(text, "...") {
		return text
	}
	return strconv.Quote(text)
}
