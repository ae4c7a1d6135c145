package config

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// The bounds of a config file. The YAML parser's work grows with the square of
// the nesting, the keys and the missing values, so these are checked before it runs.
const (
	maxFileSize = 1 * MiB
	maxNesting  = 32
	maxIndent   = 200
	maxKeys     = 10_000
	maxText     = 4096
)

// parseDocument returns the file's one YAML document, or nil if it is empty.
// Its errors never quote the file, which may hold secrets.
func parseDocument(name string, data []byte) (ast.Node, error) {
	if len(data) > int(maxFileSize) {
		return nil, fmt.Errorf("%s: larger than %s", name, maxFileSize)
	}
	text, err := decodeText(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	tokens := lexer.Tokenize(string(text))
	if at, cause := firstFault(tokens); at != nil {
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

// firstFault finds what the parser would be slow on, or would not explain.
func firstFault(tokens token.Tokens) (*token.Token, string) {
	var open []token.Type // the brackets and braces around a token
	keys, marks, blanks := 0, 0, 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			open = append(open, t.Type)
		case token.SequenceEndType, token.MappingEndType:
			open = open[:max(len(open)-1, 0)]
		case token.MappingValueType, token.MappingKeyType, token.DocumentHeaderType, token.DocumentEndType:
			keys++
		case token.AnchorType, token.TagType:
			marks++
		}
		if leavesBlank(t, open) {
			blanks++
		}
		indented := len(open) == 0 && (t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType || t.Type == token.MappingValueType)
		switch {
		case len(open) > maxNesting, indented && t.Position.Column > maxIndent:
			return t, "nested too deeply"
		case max(keys, marks, blanks) > maxKeys:
			return t, fmt.Sprintf("more than %d keys or empty items", maxKeys)
		case t.Type != token.CommentType && len(t.Value) > maxText:
			return t, fmt.Sprintf("text of more than %d bytes", maxText)
		case t.Type == token.StringType && strings.ContainsRune(t.Value, '\u00a0'):
			return t, "a no-break space, as in text pasted from a web page: type a plain space"
		case t.Type == token.StringType && strings.IndexAny(t.Value, "“”‘’") == 0:
			return t, `a curly quote, as a word processor types it: type a plain "`
		case t.Type != token.CommentType && strings.ContainsRune(t.Value, utf8.RuneError):
			return t, "a character that is not UTF-8: save the file as UTF-8"
		}
	}
	return nil, ""
}

// leavesBlank reports a token after which a value may be missing, as in a lone "-" or in {a, b}.
func leavesBlank(t *token.Token, open []token.Type) bool {
	if t.Type == token.SequenceEntryType {
		return t.Next == nil || t.Next.Type == token.CommentType || t.Next.Position.Line != t.Position.Line
	}
	return t.Type == token.CollectEntryType && len(open) > 0 && open[len(open)-1] == token.MappingStartType
}

func lineOf(node ast.Node) int {
	if t := node.GetToken(); t != nil && t.Position != nil {
		return t.Position.Line
	}
	return 1
}
