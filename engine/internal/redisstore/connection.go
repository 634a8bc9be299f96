package redisstore

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// minPatience is the least time given to work that no request waits for.
	minPatience = 2 * time.Second
	// maxBatch keeps one run of the script short, as it holds up the server.
	maxBatch = 64
	// lateAfter is how long past its timeout the server still judges a
	// request. It allows for a small step of the server's clock.
	lateAfter = time.Second
	// keyGrace is how long a bucket is kept after it has become idle.
	keyGrace = time.Second
)

// connection is a client that has reached the store. It is dropped whole when
// the store goes down: a new one resolves names and learns the topology anew.
type connection struct {
	store    *Store
	client   valkey.Client
	watchdog *watchdog
	// sharded is set if one run of the script may touch only keys of one tag.
	sharded atomic.Bool
	// probeKeys holds a key on every master that can be told apart.
	probeKeys []string
	// skew is the most that a master's clock can be ahead of Store.uptime.
	skew atomic.Int64
	// epochs is the sum of those that the last probe found. Only the watcher uses it.
	epochs int64
	// broken is closed when the breaker opens.
	broken chan struct{}
	// resting wakes a sender that has nothing to do, and closed ends them all.
	resting, closed chan struct{}

	// The store's mutex guards the rest. batches and underWay count the batches
	// and requests that were sent and not answered; exclusive is set while the
	// last of them settles and could be overtaken. sentAt is the uptime of that
	// batch. reminding is set while [Store.remind] is due.
	senders, batches, underWay int
	sentAt                     time.Duration
	exclusive, reminding       bool
}

func (s *Store) patience() time.Duration { return max(minPatience, s.settings.Timeout) }

// close does not wait, as closing a client waits for a frozen server.
func (c *connection) close() {
	close(c.closed)
	go c.client.Close()
}

// mode names the kind of server for the log.
func (c *connection) mode() string {
	if c.sharded.Load() && c.client.Mode() != valkey.ClientModeCluster {
		return "sharded endpoint"
	}
	return string(c.client.Mode())
}

// serverTime is the latest that a master's clock can show, since the Unix epoch.
func (c *connection) serverTime() time.Duration {
	return c.store.uptime() + time.Duration(c.skew.Load())
}

// within runs work that talks to the server, unless the server is late with it.
// After an error the work may still be running.
func (c *connection) within(timeout time.Duration, work func(context.Context)) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	d := c.store.newDeadline(timeout)
	defer d.stop()
	d.watchdog = c.watchdog
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	if !d.await(done) {
		return timeoutError(timeout)
	}
	return nil
}

// requestsFor returns a request for each key, of an operation that answers with a number.
func requestsFor(op operation, keys []string) []*request {
	requests := make([]*request, len(keys))
	for i := range requests {
		requests[i] = &request{op: op, keys: keys[i : i+1], replyBytes: numberBytes}
	}
	return requests
}

// probe runs an operation on the masters of the keys, and reads their clocks.
// The census travels with it.
func (c *connection) probe(op operation, keys []string, timeout time.Duration) error {
	s := c.store
	requests, report := requestsFor(op, keys), s.census.report(s.namespace)
	if op == opProbe {
		s.prepareEpochs(requests)
	}
	sent := s.uptime()
	if err := c.within(timeout, func(ctx context.Context) { c.exchange(ctx, append(requests, report)) }); err != nil {
		return err
	}
	s.census.adopt(report)
	skew := time.Duration(math.MinInt64)
	for _, r := range requests {
		if r.err != nil {
			return r.err
		}
		skew = max(skew, time.Duration(numberAt(r.reply, 0))*time.Microsecond-sent)
	}
	c.skew.Store(int64(skew))
	if op == opProbe {
		c.noteEpochs(requests)
	}
	return nil
}
