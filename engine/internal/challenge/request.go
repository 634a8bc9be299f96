package challenge

import (
	"iter"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

const (
	// CookieName is that of the pass on plain HTTP. On HTTPS it has securePrefix,
	// since a browser lets no plain page replace a Secure cookie of the same name.
	CookieName   = "caddy_guard_pass"
	securePrefix = "__Host-"
	// passSeparator joins the passes in one cookie. A browser keeps its last few,
	// as it may go back and forth between networks, or between IPv4 and IPv6.
	passSeparator = "~"
	// mostPasses bounds the hashing that one request can ask for.
	mostPasses = 32
)

// passesIn yields every pass in a Cookie header. A stale cookie of the same name
// may come first, so none hides another.
func passesIn(cookies string) iter.Seq[string] {
	return func(yield func(string) bool) {
		tried := 0
		for pair := range strings.SplitSeq(cookies, ";") {
			value, ours := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(pair), securePrefix), CookieName+"=")
			if !ours {
				continue
			}
			for text := range strings.SplitSeq(value, passSeparator) {
				if len(text) != passLength {
					continue
				}
				if tried++; tried > mostPasses || !yield(text) {
					return
				}
			}
		}
	}
}

// read takes a value that a replayed log lacks as empty. Nothing else can fail.
func read(request key.Attributes, a *key.Attribute) string {
	value, _ := key.Read(request, a)
	return value
}
