package persist

import (
	"iter"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// settleTime is how long a record may take from its time to the storage, with the
	// difference of two nodes' clocks. One that came after a later total would be passed over.
	settleTime = 30 * time.Second
	// slackBytes is how much outdated records may take however few the others are.
	slackBytes = 256 << 10
)

// Table is a table of buckets and its log.
type Table struct {
	key     string
	tracked sync.Once
	log     *durable.Log[record]
	buckets *limit.Buckets
	logger  *slog.Logger
	// inUse means that it counted before it was kept, so its counts are the newer ones.
	inUse    bool
	restored atomic.Bool
	// liveBytes is how much of the folder mattered when it was last read.
	liveBytes atomic.Int64
	// These are the fields of its next update.
	writer, readUpTo, time int64
}

// contents has the methods that only the log calls.
type contents struct{ *Table }

func (t contents) Restore(read durable.Reader[record]) error {
	if t.restored.Load() {
		return nil
	}
	f, err := fold(read, math.MaxInt64, time.Now().UnixMicro())
	if err != nil {
		return err
	}
	now, ahead, leftOut := clock.Now(), clock.Skew().Microseconds(), 0
	first := true
	for total := range drain(f.totals[:]) {
		t.liveBytes.Add(int64(len(total)))
		u, _ := total.update()
		// Counts from several families, or a sum, may be in any other node's table too.
		if family := u.writer >> writerBits; first {
			t.buckets.SetFamily(family)
		} else if family != t.buckets.Family() {
			t.buckets.SetFamily(0)
		}
		first = false
		if !t.buckets.Restore(now, ahead, &u.Saved, t.inUse) {
			leftOut++
		}
	}
	if leftOut > 0 {
		t.logger.Warn("more keys were saved than fit, so those that used least start again: raise max_keys, and restart", "keys", leftOut)
	}
	t.writer, t.readUpTo, t.time = t.buckets.Family()<<writerBits+1+rand.Int64N(1<<writerBits-1), f.latest, f.latest
	t.restored.Store(true)
	return nil
}

func (t contents) Unsaved(all bool) iter.Seq[[]record] {
	return func(yield func([]record) bool) {
		// Until then its own records would be read back, and counted twice.
		if !t.restored.Load() {
			return
		}
		if all {
			t.readUpTo = 0 // the folder is no longer the one that was read
		}
		for changes := range t.buckets.Changes(clock.Skew().Microseconds(), all) {
			t.time = max(t.time+1, time.Now().UnixMicro())
			records := make([]record, len(changes))
			for i, change := range changes {
				u := update{change, t.buckets.Algorithm(), t.time, t.writer, t.readUpTo}
				records[i] = u.record()
			}
			if !yield(records) {
				return
			}
		}
	}
}

func (t contents) Outdated(files durable.Size) bool {
	return int64(files.Bytes) > t.liveBytes.Load()*3/2+slackBytes
}

// Compact keeps, of the keys that the table does not hold, as many as would fill two
// tables. Those are another node's, or were evicted.
func (t contents) Compact(read durable.Reader[record]) (iter.Seq[record], error) {
	f, err := fold(read, time.Now().Add(-settleTime).UnixMicro(), time.Now().UnixMicro())
	if err != nil {
		return nil, err
	}
	return func(yield func(record) bool) {
		var live int64
		keep := func(r record) bool { live += int64(len(r)); return yield(r) }
		room := 2*t.buckets.MaxKeys() + 16
		for total := range drain(f.totals[:]) {
			if u, _ := total.update(); !t.buckets.Holds(u.Key) {
				if room--; room < 0 {
					continue
				}
			}
			if !keep(total) {
				return
			}
		}
		for r := range drain(f.recent[:]) {
			if !keep(r) {
				return
			}
		}
		t.liveBytes.Store(live)
	}, nil
}
