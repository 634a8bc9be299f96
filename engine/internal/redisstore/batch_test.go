package redisstore

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// The contract suite makes one request at a time, so it sees no rows.
func TestABatchIsAnsweredAsItsRequestsAreOneByOne(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	all := maps.Clone(algorithms)
	all["fixed"] = limit.FixedWindow
	for name, algorithm := range all {
		b := newClockedBackend(t, Options{URL: server.URL()})
		b.Start()
		b.awaitUp()
		c, random := b.connection.Load(), rand.New(rand.NewPCG(1, 2))
		// groupOf has the limiter by itself, or before another that the same key is in.
		groupOf := func(path string, k uint64, size int) *request {
			var parts []*request
			for i, space := range []string{"first", "second"}[:size] {
				charge := limit.Charge{Limiter: b.limiter(path+name+space, algorithm), Key: limit.Key{Lo: k}, Cost: 1}
				charge.Limiter.Calendar = new(calendar.Calendar)
				charge.Quota = limit.Quota{Events: int64(12 - 8*i), Window: time.Minute}
				_, parts = b.seat(c, &charge, parts, false)
			}
			return parts[0]
		}
		now, refused := layoutV1Time, 0
		for round := range 30 {
			now += time.Duration(random.Int64N(20_000)) * time.Millisecond
			b.SetTime(int64(now))
			var batch, single []*request
			for size := 1; len(batch) < 30; {
				if random.IntN(8) == 0 {
					size = 3 - size
				}
				// Low keys are busy, and high ones mostly new.
				k := random.Uint64N(1 << random.IntN(12))
				batch, single = append(batch, groupOf("batch", k, size)), append(single, groupOf("single", k, size))
			}
			c.exchange(t.Context(), batch)
			for i := range single {
				c.exchange(t.Context(), single[i:i+1])
			}
			for i, r := range batch {
				if r.err != nil || single[i].err != nil || r.reply[:r.replyBytes] != single[i].reply[:r.replyBytes] {
					t.Fatalf("%s, round %d, request %d:\n%q, %v\n%q, %v", name, round, i, r.reply, r.err, single[i].reply, single[i].err)
				}
				if limit.Verdict(r.reply[0]) != limit.Within {
					refused++
				}
			}
		}
		if refused == 0 {
			t.Errorf("%s refused nothing", name)
		}
	}
}
