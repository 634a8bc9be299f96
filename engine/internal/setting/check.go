// Package setting has the values that both a config and an operator's commands
// are made of, and the checks that word a mistake in one.
package setting

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// OptionError is a mistake in one option. A parser uses Option and Value to
// point at the line.
type OptionError struct {
	// Option is the name as the Caddyfile spells it.
	Option string
	// Value is the argument at fault, if one is.
	Value string
	Err   error
}

func (e *OptionError) Error() string { return e.Option + ": " + e.Err.Error() }

func (e *OptionError) Unwrap() error { return e.Err }

// Problem is a mistake in an option as a whole.
func Problem(option, problem string) error {
	return &OptionError{Option: option, Err: errors.New(problem)}
}

// BadValue is a mistake in one argument of an option.
func BadValue(option, value string, err error) error { return &OptionError{option, value, err} }

// OneOf accepts the unset value and the listed ones.
func OneOf[S ~string](option string, got S, choices ...S) error {
	if got == "" || slices.Contains(choices, got) {
		return nil
	}
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	return &OptionError{option, string(got), fmt.Errorf("%q is not a choice here: %s", got, suggest.Fix(string(got), words))}
}

// Between accepts the unset value and the inclusive range.
func Between[N ~int | ~int64](option string, got, low, high N) error {
	if got == 0 || low <= got && got <= high {
		return nil
	}
	return &OptionError{Option: option, Err: fmt.Errorf("%v is outside the limits: use %v to %v", got, low, high)}
}

// CheckHeaderName reports why a text cannot name a header field.
func CheckHeaderName(name string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		return fmt.Errorf("%q is not a header name: write it without a colon or spaces, such as X-Api-Key", name)
	}
	return nil
}
