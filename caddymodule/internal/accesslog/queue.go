package accesslog

// queue is a binary heap that gives records back by time, and those of one
// time as they were put in. container/heap would allocate for each.
type queue struct {
	entries []queued
	added   uint64
}

type queued struct {
	time   int64
	order  uint64
	record *Record
	log    *source
}

func (a *queued) before(b *queued) bool {
	return a.time < b.time || a.time == b.time && a.order < b.order
}

func (q *queue) len() int { return len(q.entries) }

func (q *queue) put(at int64, record *Record, log *source) {
	q.added++
	entry := queued{at, q.added, record, log}
	q.entries = append(q.entries, entry)
	i := len(q.entries) - 1
	for ; i > 0 && entry.before(&q.entries[(i-1)/2]); i = (i - 1) / 2 {
		q.entries[i] = q.entries[(i-1)/2]
	}
	q.entries[i] = entry
}

func (q *queue) take() queued {
	last := len(q.entries) - 1
	first, moved := q.entries[0], q.entries[last]
	i := 0
	for child := 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && q.entries[child+1].before(&q.entries[child]) {
			child++
		}
		if !q.entries[child].before(&moved) {
			break
		}
		q.entries[i] = q.entries[child]
	}
	q.entries[i], q.entries[last] = moved, queued{}
	q.entries = q.entries[:last]
	return first
}
