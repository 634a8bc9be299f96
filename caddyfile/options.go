package caddyfile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// option reads one line of a block into the config that it was made for.
type option struct {
	read func(*line) error
	// repeats is set for an option whose lines add up.
	repeats bool
	// opensBlock is set for an option that has a block of its own.
	opensBlock bool
}

// options are the keywords of one kind of block.
type options map[string]option

func (o options) with(more options) options {
	maps.Copy(o, more)
	return o
}

// read applies each line of the owner's block.
func (o options) read(owner string, block []*line) error {
	seen := map[string]*line{}
	for _, l := range block {
		option, known := o[l.keyword]
		switch first := seen[l.keyword]; {
		case !known:
			return l.fail(fmt.Errorf("%s has no option %q: %s", owner, l.keyword, o.fix(l.keyword)))
		case first != nil && !option.repeats:
			return l.fail(fmt.Errorf("%s is already set on line %d: keep one of them", l.keyword, first.token.Line))
		case len(l.block) > 0 && !option.opensBlock:
			return l.fail(fmt.Errorf("%s takes no block: put its arguments on the same line", l.keyword))
		}
		seen[l.keyword] = l
		if err := option.read(l); err != nil {
			return err
		}
	}
	return nil
}

// fix says where a keyword belongs, or what it may be a typo of.
func (o options) fix(keyword string) string {
	var homes []string
	for home, keywords := range Keywords() {
		if slices.Contains(keywords, keyword) && !isShorthand(home) {
			homes = append(homes, home)
		}
	}
	if len(homes) == 0 {
		return suggest.Fix(keyword, slices.Sorted(maps.Keys(o)))
	}
	slices.Sort(homes)
	return "it belongs in " + strings.Join(homes, " or ") + ", so move it there"
}

func isShorthand(block string) bool { return block == "ban_scanners" || block == "protect_login" }

// Keywords returns the options of each kind of block, sorted.
func Keywords() map[string][]string {
	tables := map[string]options{
		"guard":         globalOptions(new(engine.Config)),
		"geo_locator":   locatorOptions(new(engine.GeoLocator)),
		"store":         storeOptions(new(engine.Store)),
		"challenge":     challengeOptions(new(engine.Challenge)),
		"crawlers":      crawlersOptions(new(engine.Crawlers)),
		"ban_scanners":  new(scanners).options(),
		"protect_login": new(login).options(),
		"a directive":   attachmentOptions(new(engine.Attachment)),
	}
	for _, kind := range kinds {
		tables[kind.keyword] = kind.options()
	}
	keywords := map[string][]string{}
	for block, table := range tables {
		keywords[block] = slices.Sorted(maps.Keys(table))
	}
	return keywords
}

// single is an option with one argument.
func single(form string, set func(string) error) option {
	return option{read: func(l *line) error {
		if len(l.args) != 1 {
			if strings.Contains(form, "<text>") {
				form += "`, with a text of several words in quotes as in `" + l.keyword + ` "two words"`
			}
			return l.usage(form)
		}
		if err := set(l.args[0]); err != nil {
			return l.fail(fmt.Errorf("%s: %w", l.keyword, err))
		}
		return nil
	}}
}

func word[S ~string](target *S, form string) option {
	return single(form, func(arg string) error {
		if arg == "" {
			return fmt.Errorf("the value is empty: write %s", form)
		}
		*target = S(arg)
		return nil
	})
}

// number refuses zero, which in the engine's config means unset.
func number[N int | int64](target *N) option {
	return single("<number>", func(arg string) (err error) {
		*target, err = parseNumber[N](arg)
		return err
	})
}

func parseNumber[N int | int64](arg string) (N, error) {
	parsed, err := strconv.ParseInt(arg, 10, 64)
	if err != nil || parsed <= 0 || int64(N(parsed)) != parsed {
		return 0, fmt.Errorf("%q is not a whole number above zero: write digits only, or leave the option out", arg)
	}
	return N(parsed), nil
}

func duration(target *engine.Duration) option {
	return single("<duration>", func(arg string) (err error) {
		*target, err = engine.ParseDuration(arg)
		return err
	})
}

func rate(target *engine.Rate) option {
	return single("<n>/<window>", func(arg string) (err error) {
		if *target != (engine.Rate{}) {
			return fmt.Errorf("the rate is already set to %s: keep one, or use two limiters", *target)
		}
		*target, err = engine.ParseRate(arg)
		return err
	})
}

func flag(target *bool) option {
	return option{read: func(l *line) error {
		if len(l.args) > 0 {
			return l.usage("")
		}
		*target = true
		return nil
	}}
}

// many is a repeatable option with at least the given number of arguments.
func many(form string, atLeast int, add func(*line) error) option {
	return option{repeats: true, read: func(l *line) error {
		if len(l.args) < atLeast {
			return l.usage(form)
		}
		return add(l)
	}}
}

func list(target *engine.List, form string) option {
	return many(form, 1, func(l *line) error {
		*target = append(*target, l.args...)
		return nil
	})
}

// words is a list whose values never hold a comma, so commas may separate them.
func words(target *engine.List, form string) option {
	return many(form, 1, func(l *line) error {
		*target = append(*target, splitAtCommas(l.args)...)
		return nil
	})
}

func addresses(target *engine.List, form string) option {
	return many(form, 1, func(l *line) error {
		*target = append(*target, joinRanges(l.args)...)
		return nil
	})
}

// splitAtCommas makes two values of "a,b". Commas alone are left for the engine to report.
func splitAtCommas(args []string) []string {
	split := strings.FieldsFunc(strings.Join(args, ","), func(c rune) bool { return c == ',' })
	if len(split) == 0 || slices.Contains(args, "") {
		return args
	}
	return split
}

// joinRanges makes one entry of "192.0.2.10 - 192.0.2.20", and two of "a,b".
func joinRanges(args []string) engine.List {
	args = splitAtCommas(args)
	var entries engine.List
	for i := 0; i < len(args); i++ {
		if args[i] == "-" && i > 0 && i+1 < len(args) {
			i++
			entries[len(entries)-1] += "-" + args[i]
			continue
		}
		entries = append(entries, args[i])
	}
	return entries
}

func commonOptions(c *engine.Common) options {
	return options{
		"mode":   word(&c.Mode, "enforce|log_only|off"),
		"status": number(&c.Status),
		"body": single("<text>", func(arg string) error {
			c.Body = &arg
			return nil
		}),
		"header": many("<name> <value>", 2, func(l *line) error {
			if len(l.args) > 2 {
				return l.usage(`<name> "<value with spaces in quotes>"`)
			}
			if c.Header == nil {
				c.Header = map[string]engine.List{}
			}
			c.Header[l.args[0]] = append(c.Header[l.args[0]], l.args[1])
			return nil
		}),
		"exempt": addresses(&c.Exempt, "<address|cidr|private|ip_acl name>..."),
	}
}

func watchOptions(w *engine.Watch) options {
	return options{"reload_interval": duration(&w.ReloadInterval), "max_age": duration(&w.MaxAge)}
}
