package hitters

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

func find(s *Summary, key uint64) (Hitter, bool) {
	all := s.All()
	if i := slices.IndexFunc(all, func(h Hitter) bool { return h.Key.Lo == key }); i >= 0 {
		return all[i], true
	}
	return Hitter{}, false
}

func TestHeavyKeysStandOutOfAFloodOfSingleHits(t *testing.T) {
	random, s, truth := rand.New(rand.NewPCG(1, 2)), New(), map[uint64]uint64{}
	for range 300_000 {
		key := random.Uint64()
		if random.IntN(10) == 0 {
			key = uint64(random.IntN(5)) // 2% each
			truth[key]++
		}
		s.Add(Hit{Key: limit.Key{Lo: key}, Refused: true})
	}
	for key, want := range truth {
		if got, _ := find(s, key); got.Refusals > want || got.Refusals < want*99/100 {
			t.Errorf("key %d has %d refusals of %d", key, got.Refusals, want)
		}
	}
	if held := len(s.All()); held != sets*ways {
		t.Errorf("it holds %d keys", held)
	}
}

func TestAKeyIsForgottenAnHourAfterItsLastHit(t *testing.T) {
	s := New()
	s.Add(Hit{Key: limit.Key{Lo: 1}, Time: 1, Refused: true})
	s.Add(Hit{Key: limit.Key{Lo: 1}, Time: int64(time.Minute), Reason: 7})
	for minute := range 61 {
		s.Age(int64(minute) * int64(time.Minute))
	}
	if got, _ := find(s, 1); got.Refusals != 1 || got.Others != 1 || got.First != 1 || got.Reason != 7 {
		t.Errorf("after 59 minutes it holds %+v", got)
	}
	s.Age(int64(61 * time.Minute))
	if _, held := find(s, 1); held {
		t.Error("the key is still held")
	}
}

func BenchmarkAdd(b *testing.B) {
	for name, keys := range map[string]uint64{"one client": 1, "a million clients": 1 << 20} {
		b.Run(name, func(b *testing.B) {
			s := New()
			for i := uint64(0); b.Loop(); i++ {
				s.Add(Hit{Key: limit.Key{Lo: i % keys}, Refused: true})
			}
		})
	}
}
