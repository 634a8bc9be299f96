package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Callers never touch the client, whose calls can outlast their context while
// it reconnects or its buffer is full. They queue a request and wait with a
// timer. A few senders each take all that is queued and send it as one batch.

const (
	// maxSenders batches, sent as below, span half of the timeout. So no request
	// is queued for longer than the other half behind a server that is in time.
	maxSenders = 6
	// A batch follows one that is under way only once it is as large, or this
	// large: every run of the script has a cost of its own.
	worthSending = 32
	// A distant server is not waited for, though: a batch may always follow
	// the last one after this share of the timeout.
	sendsPerTimeout = 8
	// maxQueued bounds the settlements and releases that wait for a store that is
	// down. Other requests need no bound, since each has a caller waiting.
	maxQueued = 16384
)

var (
	errDown    = errors.New("the store is down")
	errCrowded = fmt.Errorf("%d requests already wait for the store", maxQueued)
)

type timeoutError time.Duration

func (e timeoutError) Error() string { return "no answer within " + time.Duration(e).String() }

// request is one operation of the script. If the server is sharded, its keys
// share a tag.
type request struct {
	op   operation
	keys []string
	body []byte
	// replyBytes is the least that a valid reply holds.
	replyBytes int
	// charges is the request's own copy of what it takes.
	charges []limit.Charge
	// copies are its buckets that this node keeps copies of, and unchecked lets it pass
	// whatever their stamps are.
	copies    []copied
	unchecked bool
	// settlement is set for a request that must count exactly once.
	settlement *settlement

	// claimed is set by whoever is first: the sender with an answer, or the
	// caller who stops waiting.
	claimed atomic.Bool
	// done receives once, when reply and err may be read.
	done  chan struct{}
	reply string
	err   error
}

// spareRequests holds those of decisions, which are made too often to allocate.
var spareRequests = sync.Pool{New: func() any { return new(request) }}

// recycle may be called only once the request is answered: until then the
// client may be reading its body.
func (r *request) recycle() {
	clear(r.charges)
	clear(r.copies)
	*r = request{keys: r.keys[:0], body: r.body[:0], charges: r.charges[:0], copies: r.copies[:0], done: r.done}
	spareRequests.Put(r)
}

// settles reports whether the request changes what was taken earlier. It is
// sent even if nobody waits for it, and nothing queued later overtakes it.
func (r *request) settles() bool {
	return r.settlement != nil || r.op == opGiveBack || r.op == opRenew || r.op == opLeave
}

// enqueue hands requests to a sender, or fails them at once.
func (s *Store) enqueue(requests ...*request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueueLocked(requests...)
}

func (s *Store) enqueueLocked(requests ...*request) {
	s.watchLocked()
	for _, r := range requests {
		if r.done == nil {
			r.done = make(chan struct{}, 1)
		}
		switch {
		case s.state == down && !r.settles():
			r.fail(errDown)
		case s.state != up && r.settles() && len(s.queue) >= maxQueued:
			if r.settlement != nil {
				s.dropped++
			}
			r.fail(errCrowded)
		default:
			s.queue = append(s.queue, r)
		}
	}
	s.dispatchLocked()
}

func (r *request) fail(err error) {
	r.err = err
	r.claimed.Store(true)
	r.done <- struct{}{}
}

// failQueuedLocked ends the waiting when the store goes down. Refunds and
// releases stay, to be sent when it is back.
func (s *Store) failQueuedLocked() {
	s.queue = slices.DeleteFunc(s.queue, func(r *request) bool {
		if r.settles() {
			return false
		}
		r.fail(errDown)
		return true
	})
}

// dispatchLocked starts a sender, unless one is about to look at the queue.
func (s *Store) dispatchLocked() {
	c := s.connection.Load()
	switch {
	case c == nil || len(s.queue) == 0 || c.senders > c.batches:
	case c.senders < maxSenders && s.isDueLocked(c):
		c.senders++
		select {
		case c.resting <- struct{}{}:
		default:
			go s.runSender(c)
		}
	case !c.reminding:
		c.reminding = true
		time.AfterFunc(s.settings.Timeout/sendsPerTimeout/2, func() { s.remind(c) })
	}
}

// remind sends what is queued behind a slow answer. Otherwise a server that gave
// that answer and then froze would hold a request for a second timeout.
func (s *Store) remind(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Nothing can overtake a batch that the server already has.
	if share := s.settings.Timeout / sendsPerTimeout; s.uptime()-c.sentAt >= share && c.watchdog.awaitsServer(share/2) {
		c.exclusive = false
	}
	c.reminding = false
	s.dispatchLocked()
}

// isDueLocked reports whether what is queued should be sent on c now. If not,
// it is asked again when a batch is answered, and by [Store.remind].
func (s *Store) isDueLocked(c *connection) bool {
	if len(s.queue) == 0 || c.exclusive {
		return false
	}
	// A refund sent behind a batch that has timed out would be lost with the connection.
	if c.batches > 0 && s.failures.Load() > 0 {
		return false
	}
	worth := min(c.underWay, worthSending)
	return len(s.queue) >= worth && c.batches < 2 || s.uptime()-c.sentAt >= s.settings.Timeout/sendsPerTimeout
}

// runSender rests whenever it has drained the queue, until the connection is closed. A new
// goroutine would have to grow its stack for each request of a lone caller.
func (s *Store) runSender(c *connection) {
	for {
		s.drain(c)
		select {
		case <-c.resting:
		case <-c.closed:
			return
		}
	}
}

// drain sends batches until there is nothing for this sender to do.
func (s *Store) drain(c *connection) {
	s.mu.Lock()
	for s.connection.Load() == c && s.isDueLocked(c) {
		batch, size := s.queue, len(s.queue)
		s.queue = make([]*request, 0, min(size, maxBatch))
		sentAt := s.uptime()
		c.exclusive, c.underWay = slices.ContainsFunc(batch, (*request).settles), c.underWay+size
		c.batches, c.sentAt = c.batches+1, sentAt
		batch = append(batch, s.tearUpReceiptsLocked()...)
		s.mu.Unlock()

		batch = slices.DeleteFunc(batch, func(r *request) bool { return r.claimed.Load() && !r.settles() })
		c.exchange(context.Background(), batch)
		s.census.note(c.serverTime(), batch)
		for _, r := range batch {
			s.adoptCopies(r)
			if r.settlement != nil {
				s.conclude(r)
			}
			if r.claimed.Swap(true) && r.op <= opQueue && r.err == nil && r.settlement == nil {
				s.undoLate(r)
			}
			r.done <- struct{}{}
		}

		s.mu.Lock()
		c.batches, c.underWay = c.batches-1, c.underWay-size
		if c.sentAt == sentAt || c.batches == 0 {
			c.exclusive = false
		}
	}
	c.senders--
	s.dispatchLocked()
	s.mu.Unlock()
}

// ask makes one request and returns its reply.
func (s *Store) ask(ctx context.Context, timeout time.Duration, r *request) (string, error) {
	d := s.newDeadline(timeout)
	defer d.stop()
	d.cancelled = ctx.Done()
	s.enqueue(r)
	err := d.answer(r)
	if err != nil && ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err = s.record(d.began, err); err != nil {
		return "", err
	}
	return r.reply, nil
}
