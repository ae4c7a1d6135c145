package config

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// CleanEnvironment undoes what Compose, env files and echo do to WSBROKER_* variables: it
// trims them, and unsets the empty ones. Call it before anything reads one.
func CleanEnvironment() error {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, "WSBROKER_") {
			continue
		}
		var err error
		switch clean := unquote(strings.TrimSpace(strings.TrimPrefix(value, "\uFEFF"))); {
		case clean == "":
			err = os.Unsetenv(name)
		case strings.HasSuffix(name, "_SECRET"), strings.HasSuffix(name, "_PASSWORD"):
			// Quotes and spaces may be part of it. Its reader takes off the line ending.
		default:
			err = os.Setenv(name, clean)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// unquote takes off the quotes that docker run --env-file leaves on.
func unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}

// FlagOptions make flags and variables spell switches and whole numbers as a config file may.
func FlagOptions() []kong.Option {
	return []kong.Option{kong.KindMapper(reflect.Bool, switchMapper{}), kong.KindMapper(reflect.Int, kong.MapperFunc(decodeInt))}
}

type switchMapper struct{}

func (switchMapper) IsBool() bool { return true }

func (switchMapper) Decode(ctx *kong.DecodeContext, target reflect.Value) error {
	text := "true"
	if ctx.Scan.Peek().Type == kong.FlagValueToken {
		text = ctx.Scan.Pop().String()
	}
	on, err := parseSwitch(text)
	if err != nil {
		return fmt.Errorf("got %q: %w", text, err)
	}
	target.SetBool(on)
	return nil
}

func decodeInt(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("whole number")
	if err != nil {
		return err
	}
	text := strings.TrimSpace(token.String())
	n, ok := policy.ParseFigure(text)
	// This also takes what is negative, hexadecimal, or above any figure.
	other, err := strconv.ParseInt(text, 0, 0)
	if !ok && err != nil {
		return fmt.Errorf("got %q: want a whole number", text)
	}
	target.SetInt(cmp.Or(int64(n), other))
	return nil
}
