package bots

import (
	"net/netip"
	"sync"
	"time"
)

const (
	// A confirmed name is asked for again in the background, and outlasts a resolver that is down.
	renewConfirmed, keepConfirmed = 6 * time.Hour, 7 * 24 * time.Hour
	renewRefuted, keepRefuted     = time.Hour, 2 * time.Hour
	retryAfter                    = time.Minute
	// generationSize bounds each memory at twice as many entries.
	generationSize = 16_384

	// The last few workers are kept for the neighbours of confirmed addresses.
	mostWorkers, reservedWorkers = 36, 4
	// lookupPace is the least that a stranger's lookup takes, which holds a flood to 640 a second.
	lookupPace = 50 * time.Millisecond
	// downAfter is how many lookups in a row must fail until the resolver counts as down.
	downAfter = 5
)

// hosts remembers what DNS has said of addresses, and looks up new ones in the background.
// Confirmed addresses have a memory of their own, which false claims cannot push them out of.
type hosts struct {
	find hostFinder
	pace time.Duration

	mu                sync.Mutex
	confirmed, others generations[netip.Addr, answer]
	// edition changes with the confirmed name of any address.
	edition uint64
	// neighbourhoods are the networks that have a confirmed address.
	neighbourhoods generations[netip.Prefix, struct{}]
	queue          queue
	// workers counts all that run, and onStrangers those busy with an unknown network.
	workers, onStrangers int
	failures             int
	lastFailure          error
}

// answer is what is known of an address. The zero value knows nothing, and is due.
type answer struct {
	// host is empty if the address has no confirmed name of any operator.
	host            string
	due, validUntil int64
}

func newHosts(find hostFinder) *hosts { return &hosts{find: find, pace: lookupPace} }

// of returns an address's confirmed name, if DNS has answered. With ask, a lookup follows if one is due.
func (h *hosts) of(now int64, address netip.Addr, ask bool) (host string, known bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.recall(address)
	if ask && now >= a.due {
		h.ask(lookup{address, now}, a)
	}
	return a.host, now < a.validUntil
}

func (h *hosts) recall(address netip.Addr) answer {
	a, ok := h.confirmed.get(address)
	if !ok {
		a, _ = h.others.get(address)
	}
	return a
}

func (h *hosts) remember(address netip.Addr, a answer) {
	if earlier, _ := h.confirmed.get(address); earlier.host != a.host {
		h.edition++
	}
	if a.host == "" {
		h.confirmed.forget(address)
		h.others.put(address, a)
		return
	}
	h.confirmed.put(address, a)
	h.neighbourhoods.put(neighbourhoodOf(address), struct{}{})
}

func (h *hosts) ask(l lookup, earlier answer) {
	_, neighbour := h.neighbourhoods.get(neighbourhoodOf(l.address))
	if !h.queue.add(l, neighbour) {
		return
	}
	earlier.due = l.at + int64(retryAfter)
	h.remember(l.address, earlier)
	if h.workers < mostWorkers && (neighbour || h.onStrangers < mostWorkers-reservedWorkers) {
		h.workers++
		go h.work()
	}
}

// work ends when nothing is left that it may take.
func (h *hosts) work() {
	for {
		l, stranger, ok := h.next()
		if !ok {
			return
		}
		started := time.Now()
		h.lookUp(l)
		if stranger {
			time.Sleep(h.pace - time.Since(started))
			h.mu.Lock()
			h.onStrangers--
			h.queue.done(l)
			h.mu.Unlock()
		}
	}
}

func (h *hosts) next() (l lookup, stranger, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l, stranger, ok = h.queue.take(h.onStrangers < mostWorkers-reservedWorkers)
	if !ok {
		h.workers--
	} else if stranger {
		h.onStrangers++
	}
	return l, stranger, ok
}

// lookUp waits for DNS.
func (h *hosts) lookUp(l lookup) {
	host, err := h.find(l.address)
	h.mu.Lock()
	defer h.mu.Unlock()
	a := answer{host, l.at + int64(renewConfirmed), l.at + int64(keepConfirmed)}
	switch {
	case err != nil:
		a = h.recall(l.address)
		a.due, h.lastFailure = l.at+int64(retryAfter), err
		h.failures++
	case host == "":
		a, h.failures = answer{"", l.at + int64(renewRefuted), l.at + int64(keepRefuted)}, 0
	default:
		h.failures = 0
	}
	h.remember(l.address, a)
}

// isDue reports whether an address has no answer that is recent enough.
func (h *hosts) isDue(now int64, address netip.Addr) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return now >= h.recall(address).due
}

// outage is why the last lookups have all failed, or nil.
func (h *hosts) outage() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failures < downAfter {
		return nil
	}
	return h.lastFailure
}

// close drops the lookups that wait.
func (h *hosts) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.queue = queue{}
}

// generations is a map that forgets its older half when it is full. The zero value is ready.
type generations[K comparable, V any] struct{ current, previous map[K]V }

func (g *generations[K, V]) get(k K) (V, bool) {
	v, ok := g.current[k]
	if !ok {
		v, ok = g.previous[k]
	}
	return v, ok
}

func (g *generations[K, V]) put(k K, v V) {
	if g.current == nil || len(g.current) == generationSize {
		g.previous, g.current = g.current, map[K]V{}
	}
	g.current[k] = v
}

func (g *generations[K, V]) forget(k K) {
	delete(g.current, k)
	delete(g.previous, k)
}
