package config

import (
	"io"
	"reflect"

	"github.com/goccy/go-yaml/ast"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// A Source remembers the line of each value that Decode read. The zero Source names no lines.
type Source struct{ origins origins }

// Refuse turns problems into one error that names the line of each. It returns nil if there are none.
func (s Source) Refuse(problems policy.Problems) error { return s.origins.refuse(problems) }

// Decode reads another kind of YAML file over the struct at into, by the rules of a config file. Errors call it name.
func Decode[T any](name string, file io.Reader, into *T) (Source, error) {
	data, err := io.ReadAll(io.LimitReader(file, int64(maxFileSize)+1))
	if err != nil {
		return Source{}, err
	}
	document, err := parseDocument(name, data)
	if err != nil || document == nil || isNull(document) {
		return Source{}, err
	}
	o := overlay{file: name, origins: origins{}, anchors: map[string]ast.Node{}}
	return Source{o.origins}, o.apply(document, reflect.ValueOf(into).Elem(), "")
}
