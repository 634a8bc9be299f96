package engine

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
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

func optionError(option, problem string) error {
	return &OptionError{Option: option, Err: fmt.Errorf("%s", problem)}
}

// oneOf accepts the unset value and the listed ones.
func oneOf[S ~string](option string, got S, choices ...S) error {
	if got == "" || slices.Contains(choices, got) {
		return nil
	}
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	return &OptionError{option, string(got), fmt.Errorf("%q is not a choice here: %s", got, suggest.Fix(string(got), words))}
}

// between accepts the unset value and the inclusive range.
func between[N ~int | ~int64](option string, got, low, high N) error {
	if got == 0 || low <= got && got <= high {
		return nil
	}
	return &OptionError{Option: option, Err: fmt.Errorf("%v is outside the limits: use %v to %v", got, low, high)}
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

var (
	reservedNames = []string{"none", "private", "all", "allow", "deny", "allow_file", "deny_file"}
	// Names travel in header fields and on command lines, unquoted.
	validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:/@*#-]{0,199}$`)
)

// CheckName reports why a policy, locator or store cannot have this name.
func CheckName(name string) error {
	if slices.Contains(reservedNames, name) {
		return fmt.Errorf("the name %q is reserved: put a name of your own first", name)
	}
	if _, err := ipacl.ParseEntry(name); err == nil || LooksLikeRate(name) {
		return fmt.Errorf("%q reads as a value, not a name: put a name of your own first", name)
	}
	if !validName.MatchString(name) {
		return fmt.Errorf("%q is not a valid name: use up to 200 letters, digits, '_', '-' and '.'", name)
	}
	return nil
}

// undefined words the error for a name that nothing defines.
func undefined(what, name string, defined []string) error {
	fix := fmt.Sprintf("define it in the guard global option (`%s %s ...`)", what, name)
	if len(defined) > 0 {
		slices.Sort(defined)
		fix += ", or " + suggest.Fix(name, defined)
	}
	return fmt.Errorf("no %s is named %q: %s", what, name, fix)
}
