package caddyfile

import (
	"cmp"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyguard/caddy-guard/engine"
)

const (
	loginWindow = 10 * time.Minute
	// postsWithPass is how many times `posts` an address gets at most.
	postsWithPass = 5
)

var (
	failedLogins = engine.List{"400", "401", "403", "422"}
	// The redirects 301, 307 and 308 only correct an address, so a guesser can have them at will.
	goodLogins = engine.List{"200", "201", "204", "302", "303"}
)

type login struct {
	shorthand
	posts, maxPosts, failures engine.Rate
	user                      string
	userPosts, userFailures   engine.Rate
	failed, good              engine.List
}

// ProtectLogin expands a directive whose named matcher has been removed:
//
//	protect_login <path>... [{
//		posts|max_posts|failures|user_posts|user_failures <rate>
//		user <attribute>
//		count_status|clear_status <status>...
//		ban, mode, exempt, store, name
//	}]
func ProtectLogin(d *caddyfile.Dispenser, at Site) ([]Route, error) {
	l, err := readDirective(d)
	if err != nil {
		return nil, err
	}
	if len(l.args) == 0 && at.Matcher == "" {
		return nil, l.fail(errors.New("protect_login needs the path that the form posts to: write one such as `protect_login /login`"))
	}
	var s login
	if err := cmp.Or(checkPatterns(l, l.args), s.options().read(l.keyword, l.block)); err != nil {
		return nil, err
	}
	for _, option := range l.block {
		if s.user == "" && (option.keyword == "clear_status" || strings.HasPrefix(option.keyword, "user_")) {
			return nil, option.fail(errors.New(option.keyword + " applies to accounts: name their field, as in `user form:email`, or remove it"))
		}
	}
	if err := s.place(l, at, append(slices.Clip(l.args), at.Matcher)[0]); err != nil {
		return nil, err
	}
	routes := []Route{{Paths: withFormats(l.args), ExceptMethods: []string{http.MethodGet, http.MethodHead, http.MethodOptions}, Limiters: s.limiters()}}
	return routes, checkRoutes(l, routes)
}

// withFormats adds /login.* to /login. Rails gives /login.json and /login.html to the
// same action, so a guesser could otherwise post there uncounted.
func withFormats(paths []string) []string {
	all := slices.Clone(paths)
	for _, written := range paths {
		stem := strings.TrimSuffix(written, "/")
		// A second star would change what the first one means.
		if stem != "" && path.Ext(stem) == "" && !strings.Contains(stem, "*") {
			all = append(all, stem+".*")
		}
	}
	return all
}

func (s *login) options() options {
	return s.shorthand.options().with(options{
		"posts":         positiveRate(&s.posts),
		"max_posts":     positiveRate(&s.maxPosts),
		"failures":      positiveRate(&s.failures),
		"user_posts":    positiveRate(&s.userPosts),
		"user_failures": positiveRate(&s.userFailures),
		"count_status":  words(&s.failed, "<status>..."),
		"clear_status":  words(&s.good, "<status>..."),
		"user": single("<attribute>", func(arg string) error {
			s.user = arg
			err := engine.RateLimit{Concurrent: 1, Keys: engine.KeyList{arg}}.Check()
			if mistake, ok := errors.AsType[*engine.OptionError](err); ok {
				return errors.New(mistake.Err.Error() + "; the field of a form is written as in `user form:email`")
			}
			return err
		}),
	})
}

func (s *login) limiters() []engine.RateLimitDirective {
	// The default window can admit nearly twice its limit in one span, and a log cannot.
	exactly := func(rate engine.Rate, usual int64) engine.RateLimit {
		return engine.RateLimit{Rate: cmp.Or(rate, engine.Rate{Events: usual, Window: loginWindow}), Algorithm: "sliding_log"}
	}
	if s.failed == nil {
		s.failed = failedLogins
	}
	// No success clears an address's failures, since a guesser has an account of its own.
	failures, posts := exactly(s.failures, 10), exactly(s.posts, 20)
	failures.CountStatus, posts.Action = s.failed, engine.ActionChallenge
	maxPosts := exactly(cmp.Or(s.maxPosts, engine.Rate{Events: postsWithPass * posts.Rate.Events, Window: posts.Rate.Window}), 0)
	limiters := []engine.RateLimitDirective{
		s.limiter("failures", s.banning(failures, engine.Duration(loginWindow), hour, day)), s.limiter("posts", posts), s.limiter("max_posts", maxPosts),
	}
	if s.user == "" {
		return limiters
	}

	if s.good == nil {
		s.good = slices.DeleteFunc(slices.Clone(goodLogins), s.isFailure)
	}
	userPosts, userFailures := exactly(s.userPosts, 20), exactly(s.userFailures, 5)
	// Where a failure looks like a success, only the number of posts shows that an account is under attack.
	userPosts.Action = engine.ActionChallenge
	userFailures.CountStatus, userFailures.ClearStatus = s.failed, s.good
	for _, c := range []*engine.RateLimit{&userPosts, &userFailures} {
		// The addresses at which people have signed in must outlast a restart.
		if c.Keys, c.TrustStatus = (engine.KeyList{s.user}), s.good; s.store == "" {
			c.Persist = new(true)
		}
	}
	return append(limiters, s.limiter("user_posts", userPosts), s.limiter("user_failures", userFailures))
}

// isFailure reports whether count_status has a status, by itself or by its class.
func (s *login) isFailure(status string) bool {
	lists := func(mark string) bool {
		return slices.ContainsFunc(s.failed, func(word string) bool { return word == mark+status || strings.EqualFold(word, mark+status[:1]+"xx") })
	}
	onlyExceptions := !slices.ContainsFunc(s.failed, func(word string) bool { return !strings.HasPrefix(word, "!") && word != "after" })
	return (lists("") || onlyExceptions) && !lists("!")
}
