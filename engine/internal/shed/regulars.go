package shed

import "github.com/caddyguard/caddy-guard/engine/internal/limit"

const (
	// remembered is how many clients each generation of a [recall] holds.
	remembered = 50_000
	// What a client used in calm times is halved every halveEvery.
	halveEvery = 60 * second
)

// recall is a map that forgets the keys that were put longest ago, half at a time.
// It keeps fingerprints, which are seeded, so no client can pass for another.
type recall[V any] struct{ young, old map[uint64]V }

func (m *recall[V]) get(client limit.Key) (value V, found bool) {
	fingerprint := client.Fingerprint()
	if value, found = m.young[fingerprint]; !found {
		value, found = m.old[fingerprint]
	}
	return value, found
}

func (m *recall[V]) put(client limit.Key, value V) {
	if m.young == nil || len(m.young) >= remembered {
		m.old, m.young = m.young, map[uint64]V{}
	}
	m.young[client.Fingerprint()] = value
}

// regulars are the clients that were served in calm times. Nothing is added
// during an episode, so a flood of new addresses cannot push them out.
type regulars struct {
	clients recall[regular]
	all     fading
	paces   paces
}

type regular struct {
	since int64
	used  fading
}

// fading is a sum of time, in tenths of a millisecond, that halves from one period to the next.
type fading struct{ sum, period uint32 }

func (f fading) at(now int64) uint32 {
	return f.sum >> min(max(now/halveEvery-int64(f.period), 0), 32)
}

func (f *fading) add(took, now int64) {
	const unit = 100_000
	f.sum, f.period = uint32(min(int64(f.at(now))+took/unit+1, 1<<32-1)), uint32(now/halveEvery)
}

func (g *regulars) note(client limit.Key, took, now int64) {
	known, found := g.clients.get(client)
	if !found {
		known.since = now
	}
	g.paces.count(now-known.since < 2*onsetMargin, now)
	known.used.add(took, now)
	g.all.add(took, now)
	g.clients.put(client, known)
}

// standing reports whether a client was known at a time, and its part of the
// upstream's work up to another.
func (g *regulars) standing(client limit.Key, knownBy, upTo int64) (isRegular bool, share float64) {
	known, found := g.clients.get(client)
	if !found || known.since > knownBy {
		return false, 0
	}
	return true, float64(known.used.at(upTo)) / float64(max(g.all.at(upTo), 1))
}

// pace is requests a second.
type pace struct{ all, strangers float64 }

// paces are those of the last few spans that had enough requests, the latest first.
type paces struct {
	spans   [3]pace
	since   int64
	counted pace
}

func (p *paces) count(isStranger bool, now int64) {
	if p.since == 0 {
		p.since = now
	}
	if span := float64(now-p.since) / float64(second); span >= 1 && p.counted.all >= 16 {
		p.spans = [3]pace{{p.counted.all / span, p.counted.strangers / span}, p.spans[0], p.spans[1]}
		p.since, p.counted = now, pace{}
	}
	p.counted.all++
	if isStranger {
		p.counted.strangers++
	}
}

// usual leaves out the latest span if it can, since a flood may have begun in that.
func (p *paces) usual() pace {
	if p.spans[2].all == 0 {
		return p.spans[0]
	}
	return pace{(p.spans[1].all + p.spans[2].all) / 2, (p.spans[1].strangers + p.spans[2].strangers) / 2}
}
