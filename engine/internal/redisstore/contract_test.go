package redisstore

import (
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/limit/limittest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	backend := newClockedBackend(t, Options{URL: server.URL()})
	limittest.Run(t, func(*testing.T) limittest.Backend { return backend })

	const lasting = `local n = 0
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if redis.call('PTTL', key) == -1 then n = n + 1 end
		end
		return n`
	if all, forever := server.Int("DBSIZE"), server.Int("EVAL", lasting, "0"); all < 100 || forever != 0 {
		t.Errorf("%d of %d keys never expire", forever, all)
	}
}
