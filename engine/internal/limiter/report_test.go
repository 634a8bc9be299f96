package limiter

import (
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

func TestRelapsesAreBounded(t *testing.T) {
	var r relapses
	for i := range uint64(3 * mostRelapses) {
		charge := limit.Charge{Limiter: new(limit.Limiter), Key: limit.Key{Lo: i}, Quota: limit.Quota{Events: 1, Window: time.Hour}, Cost: 1}
		if r.note(0, &charge) || !r.note(1, &charge) || len(r.quietUntil) > mostRelapses {
			t.Fatalf("key %d is misjudged, or one of too many: %d", i, len(r.quietUntil))
		}
	}
}

func TestShortageIsNewsOnceForEachSpell(t *testing.T) {
	var s shortage
	start := clock.Now()
	if s.recent(start) {
		t.Error("a new table is full")
	}
	for _, step := range []struct {
		at   time.Duration
		news bool
	}{{0, true}, {0, false}, {50 * time.Second, false}, {100 * time.Second, false}, {160 * time.Second, true}} {
		now := start + int64(step.at)
		if news := s.note(now); news != step.news || !s.recent(now+int64(fullFor)-1) || s.recent(now+int64(fullFor)) {
			t.Errorf("at %v: news = %t, last noted at %v", step.at, news, time.Duration(s.lastAt.Load()-start))
		}
	}
}
