package config

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The bounds of a config file. The YAML parser's work grows with the square of
// the nesting and of the keys, so these are checked before it runs.
const (
	maxFileSize = 1 * MiB
	maxNesting  = 32
	maxIndent   = 200
	maxKeys     = 10_000
)

// parseDocument returns the file's one YAML document, or nil if it is empty.
// Its errors never quote the file, which may hold secrets.
func parseDocument(name string, data []byte) (ast.Node, error) {
	if len(data) > int(maxFileSize) {
		return nil, fmt.Errorf("%s: larger than %s", name, maxFileSize)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, fmt.Errorf("%s: not text: save it as UTF-8", name)
	}
	// The lexer counts a CRLF after a comment as two lines.
	tokens := lexer.Tokenize(string(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))))
	if at, cause := outOfBounds(tokens); at != nil {
		return nil, fmt.Errorf("%s:%d: %s", name, at.Position.Line, cause)
	}
	file, err := parser.Parse(tokens, 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		return nil, fmt.Errorf("%s:%d: not valid YAML: %s", name, syntax.GetToken().Position.Line, explain(syntax))
	} else if err != nil {
		return nil, fmt.Errorf("%s: not valid YAML", name)
	}
	var body ast.Node
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if body != nil {
			return nil, fmt.Errorf("%s:%d: a second YAML document: remove the --- above it", name, lineOf(doc.Body))
		}
		body = doc.Body
	}
	return body, nil
}

func explain(syntax yaml.Error) string {
	message := syntax.GetMessage()
	switch {
	case strings.Contains(message, "\t"):
		return "a tab: indent with spaces"
	case strings.HasPrefix(message, "invalid header option"): // It quotes the value.
		return "put text that begins with | or > in quotes"
	}
	return message
}

func outOfBounds(tokens token.Tokens) (*token.Token, string) {
	depth, keys, marks := 0, 0, 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			depth++
		case token.SequenceEndType, token.MappingEndType:
			depth = max(depth-1, 0)
		case token.MappingValueType, token.MappingKeyType, token.DocumentHeaderType, token.DocumentEndType:
			keys++
		case token.AnchorType, token.TagType:
			marks++
		}
		indented := depth == 0 && (t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType || t.Type == token.MappingValueType)
		switch {
		case depth > maxNesting, indented && t.Position.Column > maxIndent:
			return t, "nested too deeply"
		case max(keys, marks) > maxKeys:
			return t, fmt.Sprintf("more than %d keys", maxKeys)
		}
	}
	return nil, ""
}

func lineOf(node ast.Node) int {
	if t := node.GetToken(); t != nil && t.Position != nil {
		return t.Position.Line
	}
	return 1
}
