package bans

import (
	"iter"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
)

// saver is a table as the contents of a log in Caddy's storage.
type saver struct{ table *Table }

func (s saver) Restore(read durable.Reader[record]) error {
	wall := s.table.Wall(clock.Now())
	return read(func(records []record) {
		for _, r := range records {
			s.table.merge(wall, r, 0)
		}
	})
}

func (s saver) Unsaved(all bool) iter.Seq[[]record] {
	return func(yield func([]record) bool) {
		backlog := &s.table.unsaved
		changed, overflowed := backlog.take()
		if !yield(changed) || !all && !overflowed {
			backlog.putBack(nil, overflowed)
			return
		}
		for batch := range batches(encoded(s.table.All())) {
			// New bans do not wait for a million old ones.
			changed, overflowed = backlog.take()
			if ok := yield(slices.Concat(changed, batch)); !ok || overflowed {
				backlog.putBack(nil, true)
				return
			}
		}
	}
}

func (s saver) Outdated(files durable.Size) bool {
	return s.table.isMostlyDead(files.Records) || files.Records > 0 && s.table.Len() == 0
}

func (s saver) Compact(read durable.Reader[record]) (iter.Seq[record], error) {
	return encoded(s.table.All()), s.Restore(read)
}
