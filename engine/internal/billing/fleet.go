package billing

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/garbage"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
)

const (
	// batchBytes keeps a batch from holding up the store's server.
	batchBytes = 256 << 10
	// slackBytes is how much outdated rows may take in a log, however few the others are.
	slackBytes = 256 << 10
	// trimDelay lets every node read past the entries that a copy of the book has replaced.
	trimDelay = 3 * readEvery
)

// Log is the batches that the nodes of a fleet have written, oldest first. The methods
// are those of [redisstore.Log], and what it calls records are bytes here.
type Log interface {
	Append(ctx context.Context, batch []byte, bytes int) error
	Read(ctx context.Context, after redisstore.LogCursor) (redisstore.LogPage, error)
	Claim(ctx context.Context) (bool, error)
	Trim(ctx context.Context, before redisstore.LogCursor) error
}

// sharer is a book's place in the fleet's log.
type sharer struct {
	sync.Mutex
	cursor redisstore.LogCursor
	// unreadable is why a batch was passed over. A node must not drop from the log what it could not read.
	unreadable error
	// replaced is the end of the entries that can go at trimAt, unless that is zero.
	replaced redisstore.LogCursor
	trimAt   time.Time
	// failing means that the last send did. It needs no lock.
	failing atomic.Bool
}

// send gives the log the rows that it lacks. The caller holds the sharer's lock, as for the methods below.
func (b *Book) send(ctx context.Context, log Log) error {
	records, putBack := b.take(&b.unshared)
	err := appendAll(ctx, log, records)
	b.sharer.failing.Store(err != nil)
	if err != nil {
		putBack()
	}
	return err
}

func appendAll(ctx context.Context, log Log, records iter.Seq[record]) error {
	var batch []record
	var bytes int
	var job garbage.Job
	for r := range records {
		if bytes+len(r) > batchBytes && bytes > 0 {
			if err := log.Append(ctx, format.Encode(batch), bytes); err != nil {
				return err
			}
			batch, bytes = batch[:0], 0
			job.Step()
		}
		batch, bytes = append(batch, r), bytes+len(r)
	}
	if bytes == 0 {
		return nil
	}
	return log.Append(ctx, format.Encode(batch), bytes)
}

// probe adds a record without rows. A store that is full still answers reads, but has taken no node's usage.
func probe(ctx context.Context, log Log) error {
	return appendAll(ctx, log, slices.Values([]record{record(heading{}.appendTo(nil))}))
}

// read merges the log up to its end, and returns its size if it had news.
func (b *Book) read(ctx context.Context, log Log, now time.Time) (bytes int, err error) {
	s := &b.sharer
	var job garbage.Job
	for {
		page, err := log.Read(ctx, s.cursor)
		if err != nil {
			return 0, err
		}
		if page.Restarted {
			// The store has lost its data, or is another one.
			b.owe(&b.unshared)
			s.unreadable, s.trimAt = nil, time.Time{}
		}
		for _, batch := range page.Batches {
			records, _, err := format.Decode(batch)
			if err != nil {
				s.unreadable = fmt.Errorf("a batch cannot be read, as %w", err)
			}
			b.merge(now.UnixMilli(), records, &b.unsaved)
			if page.More {
				job.Step()
			}
		}
		if s.cursor = page.Next; !page.More {
			return page.Records, nil
		}
	}
}

// exchange brings the book and the log into step, and shortens a log that is mostly outdated.
func (b *Book) exchange(ctx context.Context, log Log, now time.Time) error {
	s := &b.sharer
	// Reading second also finds the entries that were just sent, so that their loss would be noticed.
	if err := b.send(ctx, log); err != nil {
		return err
	}
	bytes, err := b.read(ctx, log, now)
	switch {
	case err != nil || s.unreadable != nil:
		return err
	case !s.trimAt.IsZero() && now.After(s.trimAt):
		s.trimAt = time.Time{}
		return log.Trim(ctx, s.replaced)
	case !s.trimAt.IsZero() || bytes <= 2*b.size()+slackBytes:
		return nil
	}
	if claimed, err := log.Claim(ctx); !claimed {
		return err
	}
	if err := appendAll(ctx, log, b.everything); err != nil {
		return err
	}
	s.replaced, s.trimAt = s.cursor, now.Add(trimDelay)
	return nil
}
