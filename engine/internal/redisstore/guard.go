package redisstore

import (
	"encoding/binary"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// A request is guarded if it is a settlement, or has a bucket that this node keeps a
// copy of. This file has the formats of that, which copies.lua reads and writes.

const (
	// guardedOp is added to the operation of a guarded request.
	guardedOp = 128
	// stateNumbers, countNumbers and eventNumbers are the sizes of STATE, COUNT and RECORD.
	stateNumbers, countNumbers, eventNumbers = 6, 5, 2
	// resetAtBirth stands for a time that only the server knows, in the notes that a reset leaves.
	resetAtBirth = -1
)

// copied is one bucket of a request that this node keeps a copy of.
type copied struct {
	bucketOf
	// index is that of its key, and stamp the copy's when the request was made.
	index int
	stamp limit.Stamp
	// stored is what the reply says of it.
	stored limit.Stored
}

// bucketOf names a bucket.
type bucketOf struct {
	limiter *limit.Limiter
	key     limit.Key
}

// now is the time of the tables in memory.
func (s *Store) now() int64 {
	if s.clock != nil {
		return s.clock() * 1000
	}
	return clock.Now()
}

// addBucket adds a bucket's key to the request.
func (r *request) addBucket(s *Store, l *limit.Limiter, k limit.Key) {
	if l.Copies {
		stamp, _ := l.Buckets.StampOf(s.now(), k)
		r.copies = append(r.copies, copied{bucketOf: bucketOf{l, k}, index: len(r.keys), stamp: stamp})
	}
	r.keys = append(r.keys, s.namespace.bucketKey(l, k))
}

func (r *request) isGuarded() bool { return len(r.copies) > 0 || r.settlement != nil }

// merges reports a request that is a step of [Store.merge], and so gets whole buckets.
func (r *request) merges() bool { return r.op == opLook || r.op == opReplace }

func (r *request) guardedBody() []byte {
	body := append(make([]byte, 0, 32+len(r.body)), boolByte(r.settlement != nil), boolByte(r.merges()))
	body = binary.LittleEndian.AppendUint16(body, uint16(len(r.copies)))
	for _, c := range r.copies {
		if r.unchecked {
			c.stamp = limit.Stamp{}
		}
		body = append(binary.LittleEndian.AppendUint16(body, uint16(c.index)), byte(c.limiter.Buckets.Algorithm()))
		body = appendNumbers(body, c.stamp.Born, c.stamp.Edits)
	}
	return append(body, r.body...)
}

// isBehind reports that the server ran nothing, because it may lack what a copy has.
func isBehind(err error) bool { return err != nil && serverSaid(err, "BEHIND ") }

// readGuarded leaves the operation's own reply in the request, and reads the buckets' states.
func (r *request) readGuarded() error {
	if len(r.reply) < numberBytes {
		return errBadReply
	}
	length, rest := numberAt(r.reply, 0), r.reply[numberBytes:]
	if length < 0 || length > int64(len(rest)) {
		return errBadReply
	}
	r.reply, rest = rest[:length], rest[length:]
	for i := range r.copies {
		c := &r.copies[i]
		var ok bool
		if c.stored, rest, ok = readState(rest); !ok {
			return errBadReply
		}
		c.stored.Key, c.stored.Summed = c.key, !r.merges() && c.limiter.Buckets.Algorithm() == limit.SlidingLog
	}
	return nil
}

func readState(in string) (stored limit.Stored, rest string, ok bool) {
	if len(in) < stateNumbers*numberBytes {
		return stored, "", false
	}
	read := 0
	next := func() int64 { read++; return numberAt(in, read-1) }
	stored.Now, stored.Stamp = next(), limit.Stamp{Born: next(), Edits: next()}
	counts, events, noteBytes := next(), next(), next()
	notesAt := (stateNumbers + counts*countNumbers + events*eventNumbers) * numberBytes
	if min(counts, events, noteBytes) < 0 || max(counts, events, noteBytes, notesAt+noteBytes) > int64(len(in)) {
		return stored, "", false
	}
	for i := range counts {
		count := limit.Count{Start: next(), Window: next(), Events: next(), Extra: uint32(next()), Late: next() == 1}
		if i == 0 {
			stored.Count = count
		} else {
			stored.Others = append(stored.Others, count)
		}
	}
	for range events {
		stored.Log = append(stored.Log, limit.Event{At: next(), Cost: next()})
	}
	stored.Notes, ok = readNotes([]byte(in[notesAt:][:noteBytes]))
	return stored, in[notesAt+noteBytes:], ok
}

// appendNotes writes varints. Notes are stored, so a change needs a new layoutVersion.
func appendNotes(out []byte, n limit.Notes) []byte {
	numbers := []int64{n.ResetAt, n.Lost.Born, n.Lost.Edits, n.LostAmount}
	if len(n.Sources) == 0 && [4]int64(numbers) == [4]int64{} {
		return out
	}
	for _, s := range n.Sources {
		numbers = append(numbers, s.ID, s.Edits, s.Amount)
	}
	for _, number := range numbers {
		out = binary.AppendVarint(out, number)
	}
	return out
}

func readNotes(in []byte) (n limit.Notes, ok bool) {
	if len(in) == 0 {
		return n, true
	}
	ok = true
	next := func() int64 {
		number, size := binary.Varint(in)
		in, ok = in[max(size, 0):], ok && size > 0
		return number
	}
	n = limit.Notes{ResetAt: next(), Lost: limit.Stamp{Born: next(), Edits: next()}, LostAmount: next()}
	for ok && len(in) > 0 {
		n.Sources = append(n.Sources, limit.Source{ID: next(), Edits: next(), Amount: next()})
	}
	return n, ok
}

// replacement is the body of a request that stores a merge in place of what was read.
func replacement(a limit.Algorithm, read, merged *limit.Stored) []byte {
	withNotes := func(body []byte, n limit.Notes) []byte {
		notes := appendNotes(nil, n)
		return append(binary.LittleEndian.AppendUint16(body, uint16(len(notes))), notes...)
	}
	body := withNotes(appendNumbers([]byte{byte(a)}, read.Stamp.Born, read.Stamp.Edits), read.Notes)
	body = withNotes(appendNumbers(body, merged.Stamp.Born), merged.Notes)
	var window int64
	if a != limit.SlidingLog && len(read.Others)+len(merged.Others) == 0 && read.Start+read.Window == merged.Start+merged.Window {
		window = read.Window
	}
	body = appendNumbers(body, merged.Events-read.Events, read.Start, window, int64(1+len(merged.Others)), int64(len(merged.Log)))
	for _, c := range append([]limit.Count{merged.Count}, merged.Others...) {
		if a == limit.FixedWindow {
			c.Extra = 0 // only memory has spare places
		}
		body = appendNumbers(body, c.Start, c.Window, c.Events, int64(c.Extra), int64(boolByte(c.Late)))
	}
	for _, event := range merged.Log {
		body = appendNumbers(body, event.At, event.Cost)
	}
	return body
}
