package caddyfile

import "github.com/caddyguard/caddy-guard/engine"

// kinds is the table of kinds. Each row is in its kind's own file. It is filled
// in init, because a row's parser asks the table where a stray option belongs.
var kinds []kindRow

func init() {
	kinds = []kindRow{abuseDefenseKind, ipACLKind, geoACLKind, botACLKind, rateLimitKind, loadShedKind}
}

// kindRow is what the guard global option knows of a kind of policy.
type kindRow struct {
	keyword string
	// options returns the table of the kind's block.
	options func() options
	// define is the option `<keyword> <name> ...`.
	define func(*engine.Config) option
	// origin is where a name is defined as this kind; its Line is zero if it is not.
	origin func(c *engine.Config, name string) engine.Origin
}

// kindOf makes the row of a kind whose config is C.
func kindOf[C interface{ Check() error }](
	kind engine.Kind,
	defined func(*engine.Config) *map[string]C,
	origin func(*C) *engine.Origin,
	table func(*C) options,
	read func(l *line, shortForm []string, policy *C, extra options) error,
) kindRow {
	return kindRow{
		keyword: string(kind),
		options: func() options { return table(new(C)) },
		define: func(c *engine.Config) option {
			taken := func(name string) (engine.Origin, bool) { return policyOrigin(c, name) }
			return definition(defined(c), taken, func(l *line, args []string, policy *C) error {
				*origin(policy) = l.origin()
				return read(l, args, policy, nil)
			})
		},
		origin: func(c *engine.Config, name string) engine.Origin { return *origin(new((*defined(c))[name])) },
	}
}

// policyOrigin finds a name among all kinds, which share one namespace.
func policyOrigin(c *engine.Config, name string) (engine.Origin, bool) {
	for _, kind := range kinds {
		if origin := kind.origin(c, name); origin.Line != 0 {
			return origin, true
		}
	}
	return engine.Origin{}, false
}
