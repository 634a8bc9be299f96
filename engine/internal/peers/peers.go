// Package peers tells, from a sample of requests, whether a proxy that Caddy
// does not trust is hiding the clients' addresses.
//
// It weighs distinct peers as well as requests, so that one client cannot
// sway it with a forged header, however much it sends.
package peers

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
)

const (
	period = int64(10 * time.Minute)
	// The first requests of a period are all sampled, and then one in sampleEvery.
	firstRequests, sampleEvery = 256, 32
	// enoughRequests is the least evidence for a finding.
	enoughRequests = 50
	fewPeers       = 8
	keptPeers      = 24
)

// Route is how a request came.
type Route uint8

// The routes.
const (
	// Direct is from an untrusted peer, without a forwarding header.
	Direct Route = iota
	// Ignored is from an untrusted peer, with a forwarding header.
	Ignored
	// Trusted is through a trusted proxy.
	Trusted
)

// Finding is the zero value while addresses do not seem hidden.
type Finding struct {
	// Peers counts the peers that seem to be proxies, and Busiest is one.
	Peers   int
	Busiest netip.Addr
	// Forwarded means that they send a forwarding header, which is ignored.
	Forwarded bool
}

// Survey is safe for concurrent use. Its zero value is ready, and small.
type Survey struct {
	// met has a bit for each client sampled in this period, by hash.
	met atomic.Uint64
	// thinning is set once the period's first requests are in.
	thinning atomic.Bool

	mu       sync.Mutex
	tally    *tally
	began    int64
	previous Finding
}

type tally struct {
	all counts
	// peers are the first of the period, which stand for the rest.
	peers []peer
}

type counts struct{ requests, forwarded, private uint64 }

type peer struct {
	network uint64
	address netip.Addr
	counts
}

// networkOf counts an IPv6 /64 as one peer, since one client can hold it all.
func networkOf(address netip.Addr) uint64 {
	raw := address.As16()
	if address.Is4() {
		return binary.BigEndian.Uint64(raw[8:])
	}
	return binary.BigEndian.Uint64(raw[:8])
}

func bitOf(client netip.Addr) uint64 { return 1 << (networkOf(client) * 0x9e3779b97f4a7c15 >> 58) }

// Weight says how many requests the nth should be sampled for: mostly none.
// A client not met yet is sampled too, so a flood does not hide the others.
func (s *Survey) Weight(n uint64, client netip.Addr) uint64 {
	switch {
	case !s.thinning.Load():
		return 1
	case n%sampleEvery == 0:
		return sampleEvery
	}
	if met := s.met.Load(); met != ^uint64(0) && met&bitOf(client) == 0 {
		return 1
	}
	return 0
}

// Add records a sample. It drops one rather than wait for another's.
func (s *Survey) Add(client netip.Addr, route Route, weight uint64) {
	if !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	if s.tally == nil {
		s.tally = new(tally)
	}
	private := route != Trusted && ipacl.IsPrivate(client)
	s.tally.all.add(route, private, weight)
	if peer := s.tally.peer(client); peer != nil {
		peer.add(route, private, weight)
	}
	s.met.Or(bitOf(client))
	s.thinning.Store(s.tally.all.requests >= firstRequests)
}

func (c *counts) add(route Route, private bool, weight uint64) {
	c.requests += weight
	if route == Ignored {
		c.forwarded += weight
	}
	if private {
		c.private += weight
	}
}

func (t *tally) peer(address netip.Addr) *peer {
	network := networkOf(address)
	for i := range t.peers {
		if t.peers[i].network == network {
			return &t.peers[i]
		}
	}
	if len(t.peers) == keptPeers {
		return nil
	}
	t.peers = append(t.peers, peer{network: network, address: address})
	return &t.peers[len(t.peers)-1]
}

// Finding judges this period, or the last until this one has enough requests.
// It also ends the period when that is due, so call it regularly.
func (s *Survey) Finding(now int64) Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tally == nil {
		return Finding{}
	}
	if s.began == 0 {
		s.began = now
	}
	if s.tally.all.requests < enoughRequests {
		return s.previous
	}
	finding := s.tally.finding()
	if now-s.began >= period {
		*s.tally, s.began, s.previous = tally{peers: s.tally.peers[:0]}, now, finding
		s.met.Store(0)
		s.thinning.Store(false)
	}
	return finding
}

func (t *tally) finding() Finding {
	forwarding := t.suspects(func(c counts) uint64 { return c.forwarded })
	private := t.suspects(func(c counts) uint64 { return c.private })
	forwarded := nearlyAll(t.all.forwarded, t.all.requests)
	switch {
	case len(t.peers) <= fewPeers && nearlyAll(t.all.private, t.all.requests) && (!forwarded || 2*forwarding.Peers >= len(t.peers)):
		private.Forwarded = forwarded
		return private
	case forwarded && forwarding.Peers > 1 && 4*forwarding.Peers >= 3*len(t.peers):
		forwarding.Forwarded = true
		return forwarding
	}
	return Finding{}
}

// suspects counts the peers most of whose requests are of one kind.
func (t *tally) suspects(kind func(counts) uint64) (found Finding) {
	var most uint64
	for _, peer := range t.peers {
		if 2*kind(peer.counts) <= peer.requests {
			continue
		}
		found.Peers++
		if peer.requests > most {
			most, found.Busiest = peer.requests, peer.address
		}
	}
	return found
}

func nearlyAll(part, whole uint64) bool { return 10*part >= 9*whole }
