package persist

import (
	"encoding/binary"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/version"
)

// record is an [update] as it is stored. Records sort by their key and then by their
// time. A change to the layout needs a new [version.Counts]. Numbers are zigzag varints,
// and times are Unix microseconds.
//
//	16 and 8 bytes  the key, and the record's time in big-endian
//	2 bytes         1 for Replaces plus 2 for Copied; the index in storedAlgorithms
//	5 numbers       writer; readUpTo; Spent; how many counts follow the first; how many events
//	5 for a count   its start less the record's time; window; events; extra; 1 if late
//	2 for an event  its time less the one before it, or less the record's; cost
//	7 numbers       the fields of the Link in order, unless all are zero
type record string

const (
	keyBytes   = 16
	headBytes  = keyBytes + 8 + 2
	writerBits = 24
)

var format = &durable.Format[record]{
	Name: "counts", Version: version.Counts, Migrate: migrateVersion1,
	Valid: func(r record) bool { _, ok := r.update(); return ok },
}

// storedAlgorithms gives each algorithm its number in a record.
var storedAlgorithms = [...]limit.Algorithm{limit.SlidingWindow, limit.TokenBucket, limit.SlidingLog, limit.PacedWindow, limit.FixedWindow}

// update is one process's counts of a key, and what it has spent since its last update.
type update struct {
	limit.Change
	// algorithm tells when the counts end, even if their limiter is gone.
	algorithm limit.Algorithm
	// time is in Unix microseconds.
	time int64
	// writer is the process whose table has these counts, or zero for a sum of several.
	// Above its low writerBits is the table's family. It had read all records up to the time readUpTo.
	writer, readUpTo int64
}

func bit(is bool) int64 {
	if is {
		return 1
	}
	return 0
}

func (u *update) record() record {
	out := make([]byte, 0, 96)
	for _, number := range [...]uint64{u.Key.Hi, u.Key.Lo, uint64(u.time)} {
		out = binary.BigEndian.AppendUint64(out, number)
	}
	var algorithm byte
	for storedAlgorithms[algorithm] != u.algorithm {
		algorithm++
	}
	out = append(out, byte(bit(u.Replaces)+2*bit(u.Copied)), algorithm)
	put := func(numbers ...int64) {
		for _, number := range numbers {
			out = binary.AppendVarint(out, number)
		}
	}
	putCount := func(c limit.Count) { put(c.Start-u.time, c.Window, c.Events, int64(c.Extra), bit(c.Late)) }
	put(u.writer, u.readUpTo, u.Spent, int64(len(u.Others)), int64(len(u.Log)))
	putCount(u.Count)
	for _, other := range u.Others {
		putCount(other)
	}
	at := u.time
	for _, event := range u.Log {
		put(event.At-at, event.Cost)
		at = event.At
	}
	if l := u.Link; l != (limit.Link{}) {
		put(l.Stamp.Born, l.Stamp.Edits, l.Local, l.Debt.ID, l.Debt.Edits, l.Debt.Amount, l.Debt.Paid)
	}
	return record(out)
}

func (r record) update() (u update, ok bool) {
	if len(r) < headBytes || int(r[headBytes-1]) >= len(storedAlgorithms) {
		return u, false
	}
	in := []byte(r)
	u.Key, u.time = limit.Key{Hi: binary.BigEndian.Uint64(in), Lo: binary.BigEndian.Uint64(in[8:])}, int64(binary.BigEndian.Uint64(in[keyBytes:]))
	u.Replaces, u.Copied, u.algorithm = in[headBytes-2]&1 != 0, in[headBytes-2]&2 != 0, storedAlgorithms[in[headBytes-1]]
	in, ok = in[headBytes:], true
	next := func() int64 {
		number, size := binary.Varint(in)
		in, ok = in[max(size, 0):], ok && size > 0
		return number
	}
	nextCount := func() limit.Count {
		return limit.Count{Start: u.time + next(), Window: next(), Events: next(), Extra: uint32(next()), Late: next() == 1}
	}
	u.writer, u.readUpTo, u.Spent = next(), next(), next()
	others, events := next(), next()
	for u.Count = nextCount(); ok && others > 0; others-- {
		u.Others = append(u.Others, nextCount())
	}
	for at := u.time; ok && events > 0; events-- {
		at += next()
		u.Log = append(u.Log, limit.Event{At: at, Cost: next()})
	}
	if len(in) > 0 {
		u.Link = limit.Link{Stamp: limit.Stamp{Born: next(), Edits: next()}, Local: next(), Debt: limit.Debt{ID: next(), Edits: next(), Amount: next(), Paid: next()}}
	}
	return u, ok && len(in) == 0
}

// follow returns a key's counts after its next update. If the update's writer knew the
// earlier counts, its own replace them. If not, another process has counted the key
// too, and what the writer spent is added. Of two copies of a store's counts, the later holds.
func (u *update) follow(next update) update {
	hadRead := u.time <= next.readUpTo
	switch {
	case next.Replaces || u.writer == next.writer:
	case next.Copied:
		if !hadRead && next.Link.Stamp.Before(u.Link.Stamp) && next.Link.Debt.ID == 0 {
			next.Saved, next.writer = u.Saved, u.writer
		}
	// On a calendar adding is exact, so there it need not rely on the nodes' clocks.
	case hadRead && next.algorithm != limit.FixedWindow:
	case next.AddTo(u.Saved, next.algorithm, next.time):
		next.writer = 0
	}
	next.Replaces, next.Copied, next.Spent, next.readUpTo = true, false, 0, 0
	return next
}
