package bans

import (
	"iter"
	"sync"
)

// maxBacklog bounds the records that wait for a copy which is out of reach.
const maxBacklog = 1 << 17

// backlog is the records that a copy of the table has yet to get.
type backlog[R record | Target] struct {
	mu      sync.Mutex
	records []R
	// overflowed means that some were left out, so the copy needs the whole table.
	overflowed bool
}

func (q *backlog[R]) add(records ...R) { q.putBack(records, false) }

// putBack returns what was taken and could not be delivered.
func (q *backlog[R]) putBack(records []R, overflowed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.overflowed = q.overflowed || overflowed || len(q.records)+len(records) > maxBacklog; q.overflowed {
		q.records = nil
	} else {
		q.records = append(q.records, records...)
	}
}

func (q *backlog[R]) take() (records []R, overflowed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	records, overflowed = q.records, q.overflowed
	q.records, q.overflowed = nil, false
	return records, overflowed
}

func (q *backlog[R]) isEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.records) == 0 && !q.overflowed
}

// batches groups records for sending.
func batches(records iter.Seq[record]) iter.Seq[[]record] {
	return func(yield func([]record) bool) {
		var batch []record
		for r := range records {
			if batch = append(batch, r); len(batch) < batchRecords {
				continue
			}
			if !yield(batch) {
				return
			}
			batch = nil
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}

// isMostlyDead reports whether a copy with this many records is worth writing
// anew. As many changes have then been made as there are records to write.
func (t *Table) isMostlyDead(records int) bool { return records > 2*t.Len()+4*batchRecords }
