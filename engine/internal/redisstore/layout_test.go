package redisstore

import (
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// layoutV1 is what the first release wrote, and must never be edited. Under each
// algorithm, at 5 a day with a ban of 100 hours, key 0 made two events and key 1
// made six, a second apart from layoutV1Time. One slot is leased for a century.
var layoutV1 = [][]string{
	{"HSET", "guard:v1:shared:{overrides}", "revision", "1798364895732186", "document", "{}"},
	{"RPUSH", "guard:v1:{N0cI__dxndWXnsh11WzSKA}lg2_xhOe0Gw", "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xf0\xff\x00\x00\x00`\xd7\x1d4B\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00", "\x00\x00b\xa2\\\x94\x19C\x00\x00\x00\x00\x00\x00\xf0?", "\x00\t\x9f\xa2\\\x94\x19C\x00\x00\x00\x00\x00\x00\x00@"},
	{"ZADD", "guard:v1:{N0cI__dxndWXnsh11WzSKA}saP9j-4Lg5Q", "4951964895731834", "5517362243322506"},
	{"SET", "guard:v1:{N0cI__dxndWXnsh11WzSKA}tPEaenWxYdQ", "\x00\x00b\xa2\\\x94\x19C\x00\x00\x00\x00\x00\x00\xf0\xff\x00\x00\x00`\xd7\x1d4B\x02\x00\x00\x00\x05\x00\x00\x00\x00\x00"},
	{"SET", "guard:v1:{N0cI__dxndWXnsh11WzSKA}wRP97AsgNOA", "\x00\x00b\xa2\\\x94\x19C\x00\x00\x00\x00\x00\x00\xf0\xff\x00\x00\x00`\xd7\x1d4B\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00"},
	{"RPUSH", "guard:v1:{fDzNELt-w3tG03kmrmJ0Jg}lg2_xhOe0Gw", "\x00\x00\x00\x00\x00\x00\x00\x00\x00mC\uaad5\x19C\x00\x00\x00`\xd7\x1d4B\x05\x00\x00\x00\x00\x00\x00\x00\x01\x01", "\x00\x00b\xa2\\\x94\x19C\x00\x00\x00\x00\x00\x00\xf0?", "\x00\t\x9f\xa2\\\x94\x19C\x00\x00\x00\x00\x00\x00\x00@", "\x00\x12\u0722\\\x94\x19C\x00\x00\x00\x00\x00\x00\b@", "\x00\x1b\x19\xa3\\\x94\x19C\x00\x00\x00\x00\x00\x00\x10@", "\x00$V\xa3\\\x94\x19C\x00\x00\x00\x00\x00\x00\x14@"},
	{"SET", "guard:v1:{fDzNELt-w3tG03kmrmJ0Jg}tPEaenWxYdQ", "\x00\x00b\xa2\\\x94\x19C\x00mC\uaad5\x19C\x00\x00\x00`\xd7\x1d4B\x05\x00\x00\x00\x05\x00\x00\x00\x01\x01"},
	{"SET", "guard:v1:{fDzNELt-w3tG03kmrmJ0Jg}wRP97AsgNOA", "\x00\x00b\xa2\\\x94\x19C\x00mC\uaad5\x19C\x00\x00\x00`\xd7\x1d4B\x05\x00\x00\x00\x00\x00\x00\x00\x01\x01"},
}

const layoutV1Time = 1_800_000_000 * time.Second

func TestLayoutV1IsReadWhole(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	for _, command := range layoutV1 {
		server.Do(command...)
	}
	// A store that is full still serves these keys, which no census has counted.
	b := newClockedBackend(t, Options{URL: server.URL(), MaxKeys: 1})
	b.SetTime(int64(layoutV1Time + time.Minute))
	expect(t, 0, b.daily("filler", 1), limit.Within)

	for name, a := range map[string]limit.Algorithm{"window": limit.SlidingWindow, "token": limit.TokenBucket, "log": limit.SlidingLog} {
		c := limit.Charge{Limiter: b.limiter(name, a), Quota: limit.Quota{Events: 5, Window: 24 * time.Hour}, Cost: 1}
		c.Limiter.Ban = 100 * time.Hour
		if got := expect(t, 0, c, limit.Within); got.Remaining != 2 {
			t.Errorf("%s has %d left after its third event", name, got.Remaining)
		}
		c.Key.Lo = 1
		if got := expect(t, 0, c, limit.Banned); got.Wait != 100*time.Hour-55*time.Second {
			t.Errorf("the ban under %s has %s to run", name, got.Wait)
		}
	}
	expect(t, 0, b.capped("download", 1), limit.OverConcurrency)
	if doc, _, err := b.ReadShared(t.Context(), "overrides", 0); err != nil || string(doc) != "{}" {
		t.Errorf("the shared document is %q, %v", doc, err)
	}
}

func TestThePacedWindowGoesOnFromASlidingWindowOfLayoutV1(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	for _, command := range layoutV1 {
		server.Do(command...)
	}
	b := newClockedBackend(t, Options{URL: server.URL()})
	b.SetTime(int64(layoutV1Time + time.Minute))
	c := limit.Charge{Limiter: b.limiter("window", limit.PacedWindow), Quota: limit.Quota{Events: 5, Window: 24 * time.Hour}, Cost: 1}
	c.Limiter.Ban = 100 * time.Hour
	if got := expect(t, 0, c, limit.Within); got.Remaining != 2 {
		t.Errorf("%d are left after the third event", got.Remaining)
	}
	c.Key.Lo = 1
	if got := expect(t, 0, c, limit.Banned); got.Wait != 100*time.Hour-55*time.Second {
		t.Errorf("the ban has %s to run", got.Wait)
	}
}
