package challenge

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Challenger puts puzzles to requests and recognises their passes, for all the
// policies of one config. It is immutable once in use.
type Challenger struct {
	Difficulty int
	Lifetime   time.Duration
	Page       *Page
	Secret     *Secret
	// Storage has the secret. It is nil for a secret that is not kept there.
	Storage *durable.Storage
}

func (c *Challenger) keys() *keyring {
	if c.Storage != nil {
		c.Secret.Restore(c.Storage)
	}
	return c.Secret.keys.Load()
}

func clientOf(address netip.Addr, request key.Attributes) Client {
	return Client{Host: key.Normalize(key.Host, read(request, key.Host)), Address: address, UserAgent: read(request, key.UserAgent)}
}

// wall is an event's time on the clock that other nodes and later processes share.
func wall(at int64) time.Time { return time.Now().Add(time.Duration(at - clock.Now())) }

// Puzzle issues a puzzle to the client of a request.
func (c *Challenger) Puzzle(now int64, address netip.Addr, request key.Attributes) string {
	return c.keys().current.Puzzle(clientOf(address, request), c.Difficulty, wall(now))
}

// Pass finds a request's valid pass, and returns the key of that pass's quota.
func (c *Challenger) Pass(now int64, address netip.Addr, request key.Attributes) (limit.Key, bool) {
	cookies := read(request, key.Cookies)
	if !strings.Contains(cookies, CookieName) {
		return limit.Key{}, false
	}
	keys, client, at := c.keys(), clientOf(address, request), wall(now)
	id, ok := keys.current.Check(cookies, client, c.Lifetime, at)
	if !ok && keys.earlier != nil {
		id, ok = keys.earlier.Check(cookies, client, c.Lifetime, at)
	}
	// Half of the signature is enough to count by, and too little to rebuild the pass from a store.
	return limit.Key{Lo: binary.BigEndian.Uint64(id[:])}, ok
}
