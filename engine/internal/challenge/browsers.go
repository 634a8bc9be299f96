package challenge

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// mostBrowsers ends a period early.
const mostBrowsers = 1 << 15

// Browsers remembers browsers by their address and User-Agent, for requests that come without
// a cookie. Each is known for one or two periods after it was last noted. All calls on one
// value must give the same period.
//
// The zero value is ready, and safe for concurrent use.
type Browsers struct {
	mu                sync.Mutex
	current, previous map[uint64]struct{}
	rotateAt          int64
}

var browserSeed = maphash.MakeSeed()

type browserAt struct {
	address netip.Addr
	agent   string
}

// Meet reports whether the request's browser is known. With note, it is from now on.
func (b *Browsers) Meet(now int64, period time.Duration, address netip.Addr, request key.Attributes, note bool) bool {
	id := maphash.Comparable(browserSeed, browserAt{address, read(request, key.UserAgent)})
	b.mu.Lock()
	defer b.mu.Unlock()
	if now >= b.rotateAt+int64(period) {
		b.current = nil
	}
	if now >= b.rotateAt || len(b.current) == mostBrowsers {
		b.previous, b.current, b.rotateAt = b.current, map[uint64]struct{}{}, now+int64(period)
	}
	if note {
		b.current[id] = struct{}{}
		return true
	}
	_, inCurrent := b.current[id]
	_, inPrevious := b.previous[id]
	return inCurrent || inPrevious
}
