package challenge

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

const (
	// A browser is remembered for one or two of these periods after it last showed a pass.
	vouchedFor = 6 * time.Hour
	// mostVouched ends a period early.
	mostVouched = 1 << 15
)

// Vouched remembers the browsers that have shown a pass under a doubtful ban, by their
// address and User-Agent. Such a ban can hold on every host, while a pass holds on one,
// and a host that serves only assets or an API has no page on which to earn another.
//
// The zero value is ready, and safe for concurrent use.
type Vouched struct {
	mu                sync.Mutex
	current, previous map[uint64]struct{}
	rotateAt          int64
}

var vouchedSeed = maphash.MakeSeed()

type browserAt struct {
	address netip.Addr
	agent   string
}

// Meet reports whether the request's browser has shown a pass, now or lately.
func (v *Vouched) Meet(now int64, address netip.Addr, request key.Attributes, hasPass bool) bool {
	id := maphash.Comparable(vouchedSeed, browserAt{address, read(request, key.UserAgent)})
	v.mu.Lock()
	defer v.mu.Unlock()
	if now >= v.rotateAt+int64(vouchedFor) {
		v.current = nil
	}
	if now >= v.rotateAt || len(v.current) == mostVouched {
		v.previous, v.current, v.rotateAt = v.current, map[uint64]struct{}{}, now+int64(vouchedFor)
	}
	if hasPass {
		v.current[id] = struct{}{}
	}
	_, inCurrent := v.current[id]
	_, inPrevious := v.previous[id]
	return inCurrent || inPrevious
}
