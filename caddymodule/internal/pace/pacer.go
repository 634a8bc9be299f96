// Package pace answers a flooder's refusals late. A refusal costs Caddy as much as a
// served request, so the only way to make a refused flood cheap is to have less of it.
// A client that waits for each answer sends no faster than it is answered.
//
// A client that does not wait gains nothing from this and must cost no more than
// without it, though a new connection costs as much as dozens of refusals. So a peer
// that hangs up, or that opens more connections than can be held, is held for a shorter
// time, until it has no more cause to.
package pace

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/internal/throttle"
)

const (
	// A peer gets a hundred refusals a second, after a burst that no page with all its images reaches.
	interval = int64(10 * time.Millisecond)
	burst    = 1000 * interval

	longestHold  = int64(time.Second)
	shortestHold = int64(time.Millisecond)
	// regain is how long a peer must wait for its answers before its hold is doubled again.
	regain = int64(30 * time.Second)

	mostHeld        = 8192
	mostHeldForPeer = mostHeld / 2
	closesPerSecond = 16

	sets, ways = 1024, 4
)

// Pacer has a fixed size, and is safe for concurrent use. Times are nanoseconds on a monotonic clock.
type Pacer struct {
	// floodUntil is the latest time at which some peer is known to be flooding, or zero.
	floodUntil atomic.Int64
	seed       maphash.Seed
	// table is made at the first refusal.
	table  atomic.Pointer[[sets]set]
	closes throttle.Throttle

	mu   sync.Mutex
	held int
	// streams counts what is held on each connection that carries several requests at once.
	streams map[netip.AddrPort]int
}

type set struct {
	mu    sync.Mutex
	peers [ways]peer
}

type peer struct {
	network [16]byte
	// paidAt is when the peer's refusals so far would have been sent at the steady rate.
	paidAt int64
	// halvings shorten its longest hold. They last changed at judgedAt.
	halvings uint8
	held     int32
	// impatience is how many more of its holds have failed than have run to their end, since countedAt.
	impatience          int32
	countedAt, judgedAt int64
}

// New returns a pacer that knows no peer.
func New() *Pacer { return &Pacer{seed: maphash.MakeSeed(), streams: map[netip.AddrPort]int{}} }

// networkOf is one IPv4 address, or the /64 that an IPv6 host can choose addresses from.
func networkOf(address netip.Addr) [16]byte {
	network := address.As16()
	if !address.Unmap().Is4() {
		clear(network[8:])
	}
	return network
}

func (p *Pacer) lockSet(network [16]byte) *set {
	if p.table.Load() == nil {
		p.table.CompareAndSwap(nil, new([sets]set))
	}
	s := &p.table.Load()[maphash.Bytes(p.seed, network[:])%sets]
	s.mu.Lock()
	return s
}

func (s *set) find(network [16]byte) *peer {
	for i := range s.peers {
		if s.peers[i].network == network {
			return &s.peers[i]
		}
	}
	return nil
}

// enter takes the place of the peer that owes least, so that no crowd of light peers displaces a flooder.
func (s *set) enter(network [16]byte) *peer {
	var least *peer
	for i := range s.peers {
		if other := &s.peers[i]; other.held == 0 && (least == nil || other.paidAt < least.paidAt) {
			least = other
		}
	}
	if least != nil {
		*least = peer{network: network}
	}
	return least
}

// Quiet reports that no peer has been flooding lately. It reads no clock while that is so.
func (p *Pacer) Quiet(now func() int64) bool {
	until := p.floodUntil.Load()
	return until == 0 || now() > until && p.floodUntil.CompareAndSwap(until, 0)
}

// Floods reports whether the peer's next refusal may be late.
func (p *Pacer) Floods(now int64, address netip.Addr) bool {
	network := networkOf(address)
	s := p.lockSet(network)
	defer s.mu.Unlock()
	known := s.find(network)
	return known != nil && known.paidAt+interval > now+burst
}

// Refused counts a refusal, and returns how late it should be.
func (p *Pacer) Refused(now int64, address netip.Addr) time.Duration {
	network := networkOf(address)
	s := p.lockSet(network)
	defer s.mu.Unlock()
	known := s.find(network)
	if known == nil {
		if known = s.enter(network); known == nil {
			return 0
		}
	}
	// The debt is capped, so a peer's refusals are prompt again a second after its flood.
	known.paidAt = min(max(known.paidAt, now)+interval, now+burst+longestHold)
	late := known.paidAt - now - burst
	if late <= 0 {
		return 0
	}
	if p.floodUntil.Load() < now+2*longestHold {
		p.floodUntil.Store(now + 3*longestHold)
	}
	if late = min(late, known.patience(now)); late < shortestHold {
		return 0
	}
	return time.Duration(late)
}

// patience is the longest hold that the peer seems to wait for.
func (k *peer) patience(now int64) int64 {
	if now-k.countedAt >= longestHold {
		switch {
		case k.impatience > 0 && longestHold>>k.halvings >= shortestHold:
			k.halvings, k.judgedAt = k.halvings+1, now
		case k.halvings > 0 && now-k.judgedAt >= regain:
			k.halvings, k.judgedAt = k.halvings-1, now
		}
		k.impatience, k.countedAt = 0, now
	}
	return longestHold >> k.halvings
}

// Hold takes a place for a late refusal, which [Pacer.Release] gives back. mostStreams is how many the
// connection may have, or zero if it carries one request at a time. Without a place the
// refusal must go at once, and shut says whether its connection should be closed.
func (p *Pacer) Hold(now int64, connection netip.AddrPort, mostStreams int) (held, shut bool) {
	network := networkOf(connection.Addr())
	s := p.lockSet(network)
	defer s.mu.Unlock()
	known := s.find(network)
	if known == nil {
		return false, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held >= mostHeld || known.held >= mostHeldForPeer || mostStreams > 0 && p.streams[connection] >= mostStreams {
		known.impatience++
		// A flooder may answer each close with a handshake, so closes are rationed.
		_, shut = p.closes.Admit(now, closesPerSecond)
		return false, shut
	}
	p.held++
	known.held++
	if mostStreams > 0 {
		p.streams[connection]++
	}
	return true, false
}

// Release ends a hold. hungUp says that the client did not wait for its end.
func (p *Pacer) Release(connection netip.AddrPort, mostStreams int, hungUp bool) {
	network := networkOf(connection.Addr())
	s := p.lockSet(network)
	defer s.mu.Unlock()
	known := s.find(network) // a peer with a hold keeps its place
	known.held--
	if hungUp {
		known.impatience++
	} else {
		known.impatience--
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held--
	if mostStreams > 0 {
		if p.streams[connection]--; p.streams[connection] == 0 {
			delete(p.streams, connection)
		}
	}
}
