package challenge

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// renewals is how often, within its lifetime, a pass that is in use is issued anew.
const renewals = 10

// Challenger puts puzzles to requests and recognises their passes, for all the
// policies of one config. It is immutable once in use.
type Challenger struct {
	Difficulty int
	Lifetime   time.Duration
	Domains    Domains
	// WithoutScript is how long a browser without JavaScript waits for a pass. With zero it gets none.
	WithoutScript time.Duration
	// Template is the operator's page before and after its marker, or nil.
	Template *[2]string
	Secret   *Secret
	// Storage has the secret. It is nil for a secret that is not kept there.
	Storage *durable.Storage
}

func (c *Challenger) keys() *keyring {
	if c.Storage != nil {
		c.Secret.Restore(c.Storage)
	}
	return c.Secret.keys.Load()
}

func hostOf(request key.Attributes) string { return key.Normalize(key.Host, read(request, key.Host)) }

// clientOf also returns the domain of the client's cookie, which is empty for one host.
func (c *Challenger) clientOf(address netip.Addr, request key.Attributes) (_ Client, domain string) {
	host := hostOf(request)
	client := Client{Host: host, Scope: host, Address: address, UserAgent: read(request, key.UserAgent)}
	// The dot keeps the pass of the host example.com from passing for that of the domain.
	if domain = c.Domains.of(host); domain != "" {
		client.Scope, domain = domain, domain[1:]
	}
	return client, domain
}

// wall is an event's time on the clock that other nodes and later processes share.
func wall(at int64) time.Time { return time.Unix(0, at+int64(clock.Skew())) }

// Puzzle issues a puzzle to the client of a request. domain is for the cookie of its pass.
func (c *Challenger) Puzzle(now int64, address netip.Addr, request key.Attributes) (puzzle, domain string) {
	signing := c.keys().current
	client, domain := c.clientOf(address, request)
	return signing.puzzle(&Pass{difficulty: c.Difficulty, issued: wall(now), earner: signing.earner(address), serial: rand.Uint32()}, &client), domain
}

// Pass finds a request's valid pass.
func (c *Challenger) Pass(now int64, address netip.Addr, request key.Attributes) (Pass, bool) {
	cookies := read(request, key.Cookies)
	if !strings.Contains(cookies, CookieName) {
		return Pass{}, false
	}
	client, _ := c.clientOf(address, request)
	at := wall(now)
	pass, cookie := c.keys().best(cookies, &client, c.Lifetime, at)
	return pass, cookie != "" && !pass.isEarly(at) && (!pass.Slow || c.WithoutScript > 0)
}

// EarnedAt reports whether a pass was earned at this address.
func (c *Challenger) EarnedAt(p *Pass, address netip.Addr) bool {
	return p.earner == c.keys().current.earner(address)
}

// Renew returns a Set-Cookie value if the request has a pass that is due for a later time of issue.
func (c *Challenger) Renew(now int64, address netip.Addr, request key.Attributes) string {
	cookies, at := read(request, key.Cookies), wall(now)
	isDue := func(p *Pass) bool { return p.old || at.Sub(p.issued) >= c.Lifetime/renewals }
	// Most requests have only a fresh pass, which shows without checking it.
	anyDue := false
	for _, text := range passesIn(cookies) {
		s, ok := parsePass(text)
		anyDue = anyDue || ok && isDue(&s.Pass) && at.Sub(s.issued) < c.Lifetime
	}
	if !anyDue {
		return ""
	}
	keys := c.keys()
	client, domain := c.clientOf(address, request)
	pass, cookie := keys.best(cookies, &client, c.Lifetime, at)
	if cookie == "" || !isDue(&pass) {
		return ""
	}
	renewed := Pass{Slow: pass.Slow, issued: at, earner: pass.earner, serial: pass.serial}
	return passCookie(keys.current.puzzle(&renewed, &client)+noWork, domain, !strings.HasPrefix(cookie, CookieName), strings.HasSuffix(cookie, framedSuffix), pass.Slow, c.Lifetime)
}

// SlowPass returns how long a browser without JavaScript has left to wait. If it is not
// waiting yet, setCookie gives it a pass that holds from then on.
func (c *Challenger) SlowPass(now int64, address netip.Addr, request key.Attributes, secure bool) (wait time.Duration, setCookie string) {
	keys, at := c.keys(), wall(now)
	client, domain := c.clientOf(address, request)
	if pass, cookie := keys.best(read(request, key.Cookies), &client, c.Lifetime, at); cookie != "" && pass.isEarly(at) {
		return pass.issued.Sub(at), ""
	}
	pass := Pass{Slow: true, waiting: true, issued: at.Add(c.WithoutScript), earner: keys.current.earner(address), serial: rand.Uint32()}
	return c.WithoutScript, passCookie(keys.current.puzzle(&pass, &client)+noWork, domain, secure, false, true, c.WithoutScript+c.Lifetime)
}

// Invitation is a word that only a client which was challenged on the request's host can know.
func (c *Challenger) Invitation(request key.Attributes) string {
	signature := c.keys().current.sign(nil, digest(nil, hostOf(request)))
	return encoding.EncodeToString(signature[:signatureBytes])
}

// Seal encrypts a form in place, if it has the room. The page that holds the result may run others' scripts.
func (c *Challenger) Seal(form []byte) []byte {
	return c.keys().current.forms.Seal(form[:0], nil, form, nil)
}

// Unseal returns what was given to [Challenger.Seal] by any node with the same secret. It may overwrite sealed.
func (c *Challenger) Unseal(sealed []byte) ([]byte, error) {
	keys := c.keys()
	if keys.earlier == nil {
		return keys.current.forms.Open(sealed[:0], nil, sealed, nil)
	}
	form, err := keys.current.forms.Open(nil, nil, sealed, nil)
	if err != nil {
		return keys.earlier.forms.Open(sealed[:0], nil, sealed, nil)
	}
	return form, nil
}
