package config

import (
	"fmt"
	"iter"
	"reflect"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// maxValues bounds the values read from one file, aliases expanded.
const maxValues = 500_000

// An overlay writes one YAML document over a Config: mappings merge key by
// key, anything else replaces, and null removes. It notes where each value
// came from, so that a later check can name the line.
type overlay struct {
	file    string
	origins origins
	anchors map[string]ast.Node
	values  int
	depth   int
}

// A shorthand is a mapping that may also be written as one word or number.
type shorthand interface {
	SetShorthand(text string) error
}

func (o *overlay) errorf(node ast.Node, path, format string, args ...any) error {
	if path != "" {
		path += ": "
	}
	return fmt.Errorf("%s:%d: %s%s", o.file, lineOf(node), path, fmt.Sprintf(format, args...))
}

func (o *overlay) apply(node ast.Node, v reflect.Value, path string) error {
	o.values++
	o.depth++
	defer func() { o.depth-- }()
	if o.values > maxValues || o.depth > maxNesting {
		return o.errorf(node, path, "aliases expand too far")
	}
	node, err := o.resolve(node, path)
	if err != nil {
		return err
	}
	if isNull(node) {
		v.SetZero()
		return nil
	}
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = v.Elem()
	}
	if short, ok := v.Addr().Interface().(shorthand); ok && !isBlank(node) {
		if text, ok := scalarText(node); ok {
			if err := short.SetShorthand(text); err != nil {
				return o.errorf(node, path, "got %.40q: %v", text, err)
			}
			return nil
		}
	}
	switch {
	case isScalar(v.Type()):
		return o.applyScalar(node, v, path)
	case v.Kind() == reflect.Slice:
		return o.applyList(node, v, path)
	default:
		return o.applyMapping(node, v, path)
	}
}

// resolve looks through anchors, aliases and standard tags. Its errors do not
// quote them: an unquoted password may begin with * or !.
func (o *overlay) resolve(node ast.Node, path string) (ast.Node, error) {
	switch n := node.(type) {
	case *ast.AnchorNode:
		value, err := o.resolve(n.Value, path)
		o.anchors[n.Name.GetToken().Value] = value
		return value, err
	case *ast.AliasNode:
		if value := o.anchors[n.Value.GetToken().Value]; value != nil {
			return value, nil
		}
		return nil, o.errorf(node, path, "an alias with no anchor: put text that begins with * in quotes")
	case *ast.TagNode:
		if !strings.HasPrefix(n.Start.Value, "!!") || n.Value == nil {
			return nil, o.errorf(node, path, "an unknown tag: put text that begins with ! in quotes")
		}
		return o.resolve(n.Value, path)
	}
	return node, nil
}

// isBlank reports a key with nothing after it, as when its lines are commented out.
func isBlank(node ast.Node) bool {
	return node.Type() == ast.NullType && node.GetToken().Type == token.ImplicitNullType
}

func isNull(node ast.Node) bool {
	return node.Type() == ast.NullType && !isBlank(node)
}

func scalarText(node ast.Node) (string, bool) {
	switch n := node.(type) {
	case *ast.LiteralNode:
		return strings.TrimSuffix(n.Value.Value, "\n"), true
	case *ast.StringNode:
		return n.Value, true
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		return n.GetToken().Value, true
	}
	return "", isBlank(node)
}

func (o *overlay) applyScalar(node ast.Node, v reflect.Value, path string) error {
	text, ok := scalarText(node)
	if !ok {
		return o.errorf(node, path, "want one value, not a list or a mapping; put text that begins with [ or { in quotes")
	}
	if err := setScalar(v, text); err != nil {
		return o.errorf(node, path, "got %.40q: %v", text, err)
	}
	return nil
}

func (o *overlay) applyList(node ast.Node, v reflect.Value, path string) error {
	v.SetZero()
	items := []ast.Node{node}
	if list, ok := node.(*ast.SequenceNode); ok {
		items = list.Values
	} else if isBlank(node) {
		return nil
	} else if plain, ok := node.(*ast.StringNode); ok && plain.Token.Type == token.StringType {
		// Commas without brackets, as a flag takes them.
		items = nil
		for text := range strings.SplitSeq(plain.Value, ",") {
			if text = strings.TrimSpace(text); text != "" {
				items = append(items, &ast.StringNode{Token: plain.Token, Value: text})
			}
		}
	}
	for i, item := range items {
		itemPath := join(path, strconv.Itoa(i))
		o.origins.note(itemPath, o.file, lineOf(item))
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		if err := o.apply(item, v.Index(i), itemPath); err != nil {
			return err
		}
	}
	return nil
}

func (o *overlay) applyMapping(node ast.Node, v reflect.Value, path string) error {
	mapping, ok := node.(*ast.MappingNode)
	if isBlank(node) {
		return nil
	} else if !ok {
		return o.errorf(node, path, `want lines of "key: value", with a space after the colon`)
	}
	// What << brings in goes first, so that the mapping's own keys win.
	for _, pair := range mapping.Values {
		if !pair.Key.IsMergeKey() {
			continue
		}
		sources := []ast.Node{pair.Value}
		if list, ok := pair.Value.(*ast.SequenceNode); ok {
			sources = list.Values
		}
		for i := len(sources) - 1; i >= 0; i-- {
			if err := o.apply(sources[i], v, path); err != nil {
				return err
			}
		}
	}
	seen := map[string]bool{}
	for _, pair := range mapping.Values {
		if pair.Key.IsMergeKey() {
			continue
		}
		key, ok := scalarText(pair.Key)
		if !ok {
			return o.errorf(pair.Key, path, "a key must be plain text")
		}
		if tiers, ok := v.Interface().(map[string]*policy.Tier); ok {
			if key = spelling(tiers, key); tiers[key] == nil && len(tiers) >= policy.MaxKinds {
				return o.errorf(pair.Key, path, "more than %d tiers", policy.MaxKinds)
			}
		}
		if v.Kind() == reflect.Struct {
			key = fieldKey(key)
		}
		if seen[key] {
			return o.errorf(pair.Key, path, "%q is given twice", key)
		}
		seen[key] = true
		o.origins.note(join(path, key), o.file, lineOf(pair.Key))
		apply := o.applyField
		if v.Kind() == reflect.Map {
			apply = o.applyEntry
		}
		if err := apply(pair, key, v, path); err != nil {
			return err
		}
	}
	return nil
}

func (o *overlay) applyField(pair *ast.MappingValueNode, key string, v reflect.Value, path string) error {
	var known []string
	for name, field := range fields(v) {
		if name == key {
			return o.apply(pair.Value, field, join(path, key))
		}
		known = append(known, name)
	}
	// A missing space makes "password:hunter2" a key.
	if end := strings.IndexAny(key, ":= "); end >= 0 {
		key = key[:end+1] + "…"
	}
	return o.errorf(pair.Key, path, "unknown key %.40q; the keys here are %s", key, strings.Join(known, ", "))
}

func (o *overlay) applyEntry(pair *ast.MappingValueNode, key string, v reflect.Value, path string) error {
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	index := reflect.ValueOf(key)
	entry, old := reflect.New(v.Type().Elem()).Elem(), v.MapIndex(index)
	if old.IsValid() {
		entry.Set(old)
	}
	value, err := o.resolve(pair.Value, path)
	if err != nil {
		return err
	}
	if isNull(value) {
		if !old.IsValid() {
			return o.errorf(pair.Key, path, "there is no %.40q to remove", key)
		}
		v.SetMapIndex(index, reflect.Value{})
		return nil
	}
	err = o.apply(value, entry, join(path, key))
	v.SetMapIndex(index, entry)
	return err
}

// fieldKey spells the key of a setting as the manual does, whatever its case, and with - for _ as its flag has.
func fieldKey(key string) string {
	return strings.ReplaceAll(strings.ToLower(key), "-", "_")
}

// spelling returns name as tiers already spells it: tier names match in any letter case.
func spelling(tiers map[string]*policy.Tier, name string) string {
	for known := range tiers {
		if strings.EqualFold(known, name) {
			return known
		}
	}
	return name
}

// fields yields a struct's settings by their YAML keys, inlined structs included.
func fields(v reflect.Value) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		for _, field := range reflect.VisibleFields(v.Type()) {
			key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
			if key != "" && key != "-" && !yield(key, v.FieldByIndex(field.Index)) {
				return
			}
		}
	}
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
