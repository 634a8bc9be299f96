// Package hitters finds the most frequent keys of a stream in fixed memory.
//
// It is the Space-Saving algorithm in small sets, so that a hit scans a few
// cache lines under a lock that few share. A key that makes up more than a
// sixteenth of its set's hits, about 0.4% of all, is never lost. The counts
// it reports start when a key last entered, so they can be low but not high.
package hitters

import (
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	sets, ways = 16, 16
	// Weights lose a sixteenth each ageEvery, which halves them in 11 minutes,
	// so that a past flood does not keep its places.
	ageEvery    = int64(time.Minute)
	forgetAfter = int64(time.Hour)
)

// Hit is one objection to a client.
type Hit struct {
	Key     limit.Key
	Address netip.Addr
	// Crawler is nil for a client that claims to be none.
	Crawler *api.Crawler
	// Time is in nanoseconds on a monotonic clock.
	Time int64
	// Bits is the length of the prefix that an address key stands for.
	Bits, Reason uint8
	Refused      bool
}

// Hitter is a key's latest hit, and its counts since First.
type Hitter struct {
	Hit
	First            int64
	Refusals, Others uint64
}

// Summary is safe for concurrent use.
type Summary struct {
	agedAt atomic.Int64
	// sets are made as they are needed: most policies object to few clients.
	sets [sets]atomic.Pointer[set]
}

type set struct {
	sync.Mutex
	// tags are bits of the keys' fingerprints, so that a search reads little.
	tags [ways]uint16
	// weights are zero for a free place.
	weights [ways]uint32
	hitters [ways]Hitter
}

// New returns an empty summary.
func New() *Summary { return new(Summary) }

func (s *Summary) setOf(fingerprint uint64) *set {
	place := &s.sets[fingerprint%sets]
	if place.Load() == nil {
		place.CompareAndSwap(nil, new(set))
	}
	return place.Load()
}

// Add counts a hit.
func (s *Summary) Add(hit Hit) {
	fingerprint := hit.Key.Fingerprint()
	set := s.setOf(fingerprint)
	set.Lock()
	way := set.place(hit.Key, uint16(fingerprint>>48), hit.Time)
	set.weights[way] = min(set.weights[way], math.MaxUint32-1) + 1
	hitter := &set.hitters[way]
	hitter.Hit = hit
	if hit.Refused {
		hitter.Refusals++
	} else {
		hitter.Others++
	}
	set.Unlock()
}

// place finds the key, or gives it the lightest place and that place's weight.
func (s *set) place(key limit.Key, tag uint16, now int64) int {
	lightest := 0
	for way := range ways {
		if s.tags[way] == tag && s.weights[way] != 0 && s.hitters[way].Key == key {
			return way
		}
		if s.weights[way] < s.weights[lightest] {
			lightest = way
		}
	}
	s.tags[lightest], s.hitters[lightest] = tag, Hitter{First: now}
	return lightest
}

// Age lets old hits fade, and forgets keys that have had none for an hour.
// Call it at least once a minute; more often costs nothing.
func (s *Summary) Age(now int64) {
	if last := s.agedAt.Load(); now-last < ageEvery || !s.agedAt.CompareAndSwap(last, now) {
		return
	}
	s.eachHeld(func(set *set, way int) {
		set.weights[way] = uint32(max(uint64(set.weights[way])*15/16, 1))
		if now-set.hitters[way].Time >= forgetAfter {
			set.weights[way] = 0
		}
	})
}

// All returns the keys that are held, in no order. A nil Summary has none.
func (s *Summary) All() (all []Hitter) {
	if s != nil {
		s.eachHeld(func(set *set, way int) { all = append(all, set.hitters[way]) })
	}
	return all
}

func (s *Summary) eachHeld(visit func(set *set, way int)) {
	for i := range s.sets {
		set := s.sets[i].Load()
		if set == nil {
			continue
		}
		set.Lock()
		for way := range ways {
			if set.weights[way] != 0 {
				visit(set, way)
			}
		}
		set.Unlock()
	}
}
