package challenge

import (
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

const (
	// CookieName is that of the pass on plain HTTP. On HTTPS it has a prefix, since a
	// browser lets no plain page replace a Secure cookie of the same name.
	CookieName               = "caddy_guard_pass"
	hostPrefix, domainPrefix = "__Host-", "__Secure-"
	// framedSuffix marks the partitioned cookie that the script sets in another site's frame.
	// slowSuffix keeps a pass that is waited for from replacing one that was worked for.
	framedSuffix, slowSuffix = "_framed", "_slow"
	// passSeparator joins several passes of version 1 in one cookie.
	passSeparator = "~"
	// mostPasses bounds the hashing that one request can ask for.
	mostPasses = 32
)

// passesIn yields every pass in a Cookie header, after the name of its cookie. A stale
// cookie of the same name may come first, so none hides another.
func passesIn(cookies string) iter.Seq2[string, string] {
	return func(yield func(name, text string) bool) {
		tried := 0
		for pair := range strings.SplitSeq(cookies, ";") {
			name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
			suffix, ours := strings.CutPrefix(strings.TrimPrefix(strings.TrimPrefix(name, hostPrefix), domainPrefix), CookieName)
			if !ours || suffix != "" && suffix != framedSuffix && suffix != slowSuffix {
				continue
			}
			for text := range strings.SplitSeq(value, passSeparator) {
				if len(text) < oldPuzzleLength+solutionLength {
					continue
				}
				if tried++; tried > mostPasses || !yield(name, text) {
					return
				}
			}
		}
	}
}

// passCookie has the name and attributes that the script would give the pass, so that each replaces the other.
func passCookie(pass, domain string, secure, framed, slow bool, lasts time.Duration) string {
	cookie := http.Cookie{Name: CookieName, Value: pass, Path: "/", Domain: domain, MaxAge: int((lasts + time.Second - 1) / time.Second), SameSite: http.SameSiteLaxMode}
	switch {
	case slow:
		cookie.Name += slowSuffix
	case framed && secure:
		cookie.Name, cookie.Partitioned = cookie.Name+framedSuffix, true
	}
	if secure {
		prefix := hostPrefix
		if domain != "" {
			prefix = domainPrefix
		}
		cookie.Name, cookie.Secure, cookie.SameSite = prefix+cookie.Name, true, http.SameSiteNoneMode
	}
	return cookie.String()
}

// read takes a value that a replayed log lacks as empty. Nothing else can fail.
func read(request key.Attributes, a *key.Attribute) string {
	value, _ := key.Read(request, a)
	return value
}
