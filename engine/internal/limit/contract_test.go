package limit_test

import (
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/limit/limittest"
)

// memory is the contract's backend for this package's own tables.
type memory struct {
	tables []*limit.Buckets
	sweep  bool
}

func (m *memory) NewLimiter(a limit.Algorithm) limit.Limiter {
	b := limit.NewBuckets(a, 100)
	m.tables = append(m.tables, b)
	return limit.Limiter{Buckets: b, Slots: limit.NewSlots(100)}
}

func (m *memory) SetTime(now int64) {
	if m.sweep {
		for _, b := range m.tables {
			b.Sweep(now)
		}
	}
}

func TestMemoryKeepsTheContract(t *testing.T) {
	t.Parallel()
	limittest.Run(t, func(*testing.T) limittest.Backend { return &memory{} })
}

func TestSweepingChangesNoAnswer(t *testing.T) {
	t.Parallel()
	limittest.Run(t, func(*testing.T) limittest.Backend { return &memory{sweep: true} })
}
