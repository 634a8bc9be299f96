// Package redisstore keeps limiter state in Redis or Valkey, standalone, under
// Sentinel or as a Cluster, so that many processes enforce one quota.
//
// A Lua script on the server's clock makes each decision. A call fails once it
// has waited for the store's timeout and the server is seen to be that late. A
// delay in this process fails no call. A breaker ends the waiting while the
// store is down.
package redisstore

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

// Store is a [limit.Store] on one server or cluster. It is safe for concurrent use.
type Store struct {
	settings  settings
	namespace namespace
	log       *slog.Logger
	created   time.Time
	leaseLife time.Duration
	// node tells this store's tickets from those of other nodes.
	node uint64
	// clock, if set, replaces the server's for counting, in microseconds.
	clock func() int64

	over   *overKeys
	census census
	// connection is nil unless the store is up and being watched.
	connection atomic.Pointer[connection]
	// failures counts the rounds of calls that failed since one succeeded.
	failures atomic.Int32
	// stalledUntil is the uptime until which the last timeout is recent.
	stalledUntil atomic.Int64
	// slowUntil is the uptime until which nobody waits for a refund or release.
	slowUntil atomic.Int64
	// epoch counts the signs that the server has lost counts, and sawLoss has this node give the fleet one.
	epoch   atomic.Int64
	sawLoss atomic.Bool
	repairs throttle.Throttle
	// wake makes the watcher probe now.
	wake chan struct{}

	mu     sync.Mutex
	queue  []*request
	leases map[uint64]string
	settlements
	// watchdog times the connection that is in use or is being made.
	watchdog *watchdog
	breaker
	// watching is set while the watcher runs, and used whenever it is needed.
	watching, used, closed bool
}

var _ limit.Store = (*Store)(nil)

// New checks the options and reads the TLS files. It does not connect.
func New(name string, o Options, log *slog.Logger) (*Store, error) {
	settings, err := resolve(o)
	if err != nil {
		return nil, err
	}
	created := time.Now()
	return &Store{
		settings:  settings,
		namespace: newNamespace(settings.Prefix),
		log:       log.With("store", name, "address", settings.display),
		created:   created,
		leaseLife: defaultLeaseLife,
		node:      newLease(),
		over:      newOverKeys(),
		wake:      make(chan struct{}, 1),
		leases:    map[uint64]string{},
		watchdog:  newWatchdog(settings.Timeout),
		breaker:   breaker{since: created, changed: make(chan struct{})},
	}, nil
}

// Start connects and probes in the background. Calling it again does nothing,
// and a request that comes first starts the store itself.
func (s *Store) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchLocked()
}

// Close returns at once. The connection ends when no slot is held and no call
// has come for a moment. Requests outlive their config, so a later call still
// works: it connects again, for as long as it needs to.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}

// uptime is the store's own monotonic clock.
func (s *Store) uptime() time.Duration { return time.Since(s.created) }

// Reset forgets a key's counts and ban, and reports whether it had any.
func (s *Store) Reset(l *limit.Limiter, k limit.Key) (bool, error) {
	if l.Buckets == nil {
		return false, nil
	}
	defer s.Forget(l, k)
	r := &request{op: opReset, unchecked: true, replyBytes: numberBytes}
	r.addBucket(s, l, k)
	if l.Copies {
		r.op, r.body = opResetCopied, appendNotes([]byte{byte(l.Buckets.Algorithm())}, limit.Notes{ResetAt: resetAtBirth})
	}
	reply, err := s.ask(context.Background(), s.settings.Timeout, r)
	if err == nil && l.Copies && !l.HearsResets {
		s.sawLoss.Store(true) // nothing else makes the other nodes drop their copies
	}
	return err == nil && numberAt(reply, 0) > 0, err
}
