package limit

import (
	"iter"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
)

// UsedIn yields what each tracked key of a FixedWindow has used in a period, if it began
// to before an instant. Times are Unix microseconds. A key can come twice.
func (b *Buckets) UsedIn(p calendar.Period, beganBefore int64) iter.Seq2[Key, int64] {
	return func(yield func(Key, int64) bool) {
		for keys := range b.Keys() {
			for _, key := range keys {
				if used := b.usedIn(key, p, beganBefore); used > 0 && !yield(key, used) {
					return
				}
			}
		}
	}
}

func (b *Buckets) usedIn(key Key, p calendar.Period, beganBefore int64) (used int64) {
	s := b.lock(key.fingerprint())
	defer s.Unlock()
	e := s.find(key.fingerprint())
	if e == nil {
		return 0
	}
	var space countSpace
	for _, count := range b.bucket(s, e).liveCounts(p.Start, &space) {
		if count.countsIn(p) && count.start < beganBefore {
			used = max(used, count.fixedCount())
		}
	}
	return used
}
