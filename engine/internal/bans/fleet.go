package bans

import (
	"context"
	"iter"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
)

// Log is the batches that the nodes of a fleet have written, oldest first. The
// methods are those of [redisstore.Log].
type Log interface {
	Append(ctx context.Context, batch []byte, records int) error
	Read(ctx context.Context, after redisstore.LogCursor) (redisstore.LogPage, error)
	Claim(ctx context.Context) (bool, error)
	Trim(ctx context.Context, before redisstore.LogCursor) error
}

// sharer keeps a table in step with the fleet's log. Whenever it has had to read
// the log from its start, it adds the records that it did not see there. That
// one rule covers a node that starts, a store that lost its data, and a failover.
type sharer struct {
	table  *Table
	cursor redisstore.LogCursor
	// reading numbers the times that the log was read from its start.
	reading uint32
	// complete means that the log lacks nothing but the backlog.
	complete bool
	// unreadable is why a batch of this reading was passed over.
	unreadable error
}

// exchange sends this node's changes and takes the others'. lifted hears of each
// ban that another node has lifted.
func (s *sharer) exchange(ctx context.Context, log Log, now int64, lifted func(Ban)) error {
	if err := s.sendBacklog(ctx, log); err != nil {
		return err
	}
	records, err := s.read(ctx, log, now, lifted)
	if err != nil {
		return err
	}
	if !s.complete {
		s.complete = true
		if err := s.sendTable(ctx, log, pick(s.table.Walk(nil), func(e *Entry) bool { return e.seenIn != s.reading })); err != nil {
			s.complete = false
			return err
		}
		return nil
	}
	// A node must not drop from the log what it could not read.
	if !s.table.isMostlyDead(records) || s.unreadable != nil {
		return nil
	}
	if claimed, err := log.Claim(ctx); !claimed {
		return err
	}
	if err := s.sendTable(ctx, log, s.table.All()); err != nil {
		return err
	}
	return log.Trim(ctx, s.cursor)
}

func (s *sharer) sendBacklog(ctx context.Context, log Log) error {
	changed, overflowed := s.table.unshared.take()
	s.complete = s.complete && !overflowed
	for batch := range slices.Chunk(changed, batchRecords) {
		if err := log.Append(ctx, format.Encode(batch), len(batch)); err != nil {
			s.table.unshared.add(changed...)
			return err
		}
		changed = changed[len(batch):]
	}
	return nil
}

func (s *sharer) sendTable(ctx context.Context, log Log, bans iter.Seq[Ban]) error {
	for batch := range batches(encoded(bans)) {
		// New bans do not wait for a million old ones.
		if err := s.sendBacklog(ctx, log); err != nil {
			return err
		}
		if err := log.Append(ctx, format.Encode(batch), len(batch)); err != nil {
			return err
		}
	}
	return nil
}

// read merges the log up to its end, and returns how many records it has in all.
func (s *sharer) read(ctx context.Context, log Log, now int64, lifted func(Ban)) (records int, err error) {
	for {
		page, err := log.Read(ctx, s.cursor)
		if err != nil {
			return 0, err
		}
		if page.Restarted || s.reading == 0 {
			s.reading, s.complete, s.unreadable = s.reading+1, false, nil
		}
		for _, batch := range page.Batches {
			changes, _, err := format.Decode(batch)
			if err != nil {
				s.unreadable = err
			}
			for _, r := range changes {
				if b, news := s.table.merge(s.table.Wall(now), r, s.reading); news && b.Lifted {
					lifted(b)
				}
			}
		}
		if s.cursor = page.Next; !page.More {
			return page.Records, nil
		}
	}
}

// leave notes that there is no fleet, so that joining one later sends it everything.
func (s *sharer) leave() {
	s.table.unshared.take()
	*s = sharer{table: s.table, reading: s.reading + 1}
}
