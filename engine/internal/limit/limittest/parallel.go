package limittest

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// parallelEvents races 64 users of one tenant, who name the two limiters in
// either order. Exactly the tenant's limit gets in, and nobody else pays.
func parallelEvents(t *testing.T, r *rig, a limit.Algorithm) {
	const users, tries, userLimit, tenantLimit = 64, 8, 5, 200
	user := r.newCharge(a, settings{quota: per(userLimit, day)})
	tenant := r.newCharge(a, settings{quota: per(tenantLimit, day)})
	var total atomic.Int64
	var wg sync.WaitGroup
	for id := range uint64(users) {
		wg.Go(func() {
			own := user
			own.Key.Hi = id
			var admitted int64
			for range tries {
				group := []limit.Charge{tenant, tenant}
				group[id%2] = own
				if limit.Take(r.now, group) {
					admitted++
				}
			}
			total.Add(admitted)
			if err := limit.Peek(r.now, &own); err != nil || own.Remaining != userLimit-admitted {
				t.Errorf("user %d was admitted %d times and has %d of %d left (error: %v)", id, admitted, own.Remaining, userLimit, err)
			}
		})
	}
	wg.Wait()
	if total.Load() != tenantLimit {
		t.Errorf("admitted %d events, want %d", total.Load(), tenantLimit)
	}
}
