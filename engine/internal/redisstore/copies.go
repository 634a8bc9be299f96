package redisstore

import (
	"slices"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/garbage"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// A node keeps copies of a quota's counts, as package limit describes. Each request
// names its copy's stamp, so a bucket that the server has lost is put back before it
// judges anything. A [Keeper] does the same for the keys that no request comes for.

const (
	// mergeRounds bounds the races that a merge may lose to other nodes.
	mergeRounds = 4
	// restPerSweep is how many times as long as a sweep took the next one waits, so that a
	// server which keeps evicting is not swept all the time.
	restPerSweep = 10
	// restWhileFull spares a full store the debts of a flood's keys, which it would refuse.
	restWhileFull = time.Minute
)

// adoptCopies takes in what an answered request says of its buckets.
func (s *Store) adoptCopies(r *request) {
	if r.err != nil || r.merges() {
		return
	}
	for i := range r.copies {
		c := &r.copies[i]
		c.limiter.Buckets.Adopt(s.now(), clock.Skew().Microseconds(), &c.stored, nil)
	}
}

// inStep makes a request about some charges once the server has what their copies have.
func (s *Store) inStep(d *deadline, charges []limit.Charge, ask func(unchecked bool) error) error {
	var ahead []bucketOf
	for i := range charges {
		if c := &charges[i]; c.Limiter.Copies {
			c.Limiter.NoteUse()
			if _, is := c.Limiter.Buckets.StampOf(s.now(), c.Key); is && !s.isFull() {
				ahead = append(ahead, bucketOf{c.Limiter, c.Key})
			}
		}
	}
	if err := s.mergeForRequest(d, ahead); err != nil {
		return err
	}
	if err := ask(false); !isBehind(err) {
		return err
	}
	if err := s.mergeForRequest(d, copiedAmong(charges)); err != nil {
		return err
	}
	return ask(true)
}

func copiedAmong(charges []limit.Charge) (buckets []bucketOf) {
	for i := range charges {
		if c := &charges[i]; c.Limiter.Copies {
			buckets = append(buckets, bucketOf{c.Limiter, c.Key})
		}
	}
	return buckets
}

// mergeForRequest also tells the fleet of a loss, since other keys may have gone with this one.
func (s *Store) mergeForRequest(d *deadline, buckets []bucketOf) error {
	if len(buckets) == 0 {
		return nil
	}
	repaired, err := s.merge(d, buckets)
	if repaired > 0 {
		s.sawLoss.Store(true)
	}
	return err
}

// merge gives the server what it lacks of some copies, and brings those up to date.
// It returns for how many of them the server had lost counts.
func (s *Store) merge(d *deadline, buckets []bucketOf) (repaired int, err error) {
	type step struct {
		*request
		offer   *limit.Offer
		repairs bool
	}
	ahead := clock.Skew().Microseconds()
	steps := make([]step, len(buckets))
	for i, b := range buckets {
		steps[i] = step{request: s.mergeRequest(opLook, b, nil), offer: b.limiter.Buckets.Offer(ahead, b.key)}
	}
	for round := 0; len(steps) > 0 && round < mergeRounds; round++ {
		requests := make([]*request, len(steps))
		for i := range steps {
			requests[i] = steps[i].request
		}
		s.enqueue(requests...)
		var next []step
		for _, st := range steps {
			if failure := d.answer(st.request); failure != nil {
				err = failure
				continue
			}
			c := &st.copies[0]
			stored := c.stored
			if stored.Notes.ResetAt == resetAtBirth {
				stored.Notes.ResetAt = stored.Stamp.Born
			}
			switch merged := st.offer.MergeInto(stored); {
			case !merged.Changed:
				c.limiter.Buckets.Adopt(s.now(), ahead, &stored, st.offer)
				repaired += int(boolByte(st.repairs))
			case stored.Window > 0 || stored.Stamp.Born != 0 || !s.isFull():
				body := replacement(c.limiter.Buckets.Algorithm(), &c.stored, &merged.Stored)
				next = append(next, step{s.mergeRequest(opReplace, c.bucketOf, body), st.offer, merged.Repairs})
			}
			if st.op == opReplace {
				s.Forget(c.limiter, c.key) // it may have been a refund
			}
		}
		steps = next
	}
	s.reportRepairs(repaired)
	return repaired, err
}

func (s *Store) mergeRequest(op operation, b bucketOf, body []byte) *request {
	r := &request{op: op, body: body, unchecked: true}
	r.addBucket(s, b.limiter, b.key)
	return r
}

func (s *Store) reportRepairs(keys int) {
	if keys > 0 && s.repairs.Once(clock.Now(), time.Minute) {
		s.log.Warn("store lacked counts that it once had, and this node is putting back what it last knew: " +
			"unless the store or the limiter's name was changed, turn on the server's persistence and set maxmemory-policy noeviction")
	}
}

// prepareEpochs has a probe begin a new epoch if this node has seen a loss.
func (s *Store) prepareEpochs(probes []*request) {
	for i, r := range probes {
		r.replyBytes = 2 * numberBytes
		if i == 0 && s.sawLoss.Swap(false) {
			r.body = []byte{1}
		}
	}
}

// noteEpochs also takes a new connection for a sign of loss, as it may be to a replica.
func (c *connection) noteEpochs(probes []*request) {
	var sum int64
	for _, r := range probes {
		sum += numberAt(r.reply, 1)
	}
	if sum != c.epochs {
		c.epochs = sum
		c.store.epoch.Add(1)
	}
}

// Keeper keeps a store in step with one table's copies, in the background.
type Keeper struct {
	store   *Store
	limiter *limit.Limiter
	// working guards the rest. swept is the store's epoch at the last whole sweep, and the
	// others are uptimes.
	working            sync.Mutex
	swept              int64
	sweepAt, deliverAt time.Duration
}

// Keeper asks the store nothing. The limiter must have Copies.
func (s *Store) Keeper(l *limit.Limiter) *Keeper { return &Keeper{store: s, limiter: l} }

// Tend delivers the table's debts, and goes through all of its keys if the server may have
// lost some. It returns at once. whole means that no saved counts are still to be restored.
func (k *Keeper) Tend(whole bool) {
	s := k.store
	if s.connection.Load() == nil || !k.working.TryLock() {
		return
	}
	go func() {
		defer k.working.Unlock()
		if s.uptime() >= k.deliverAt || !s.isFull() {
			k.deliverAt = s.uptime() + restWhileFull
			k.mergeAll(k.limiter.Buckets.Debtors(), new(garbage.Job))
		}
		if epoch, began := s.epoch.Load(), s.uptime(); whole && epoch != k.swept && began >= k.sweepAt && k.Sweep() {
			k.swept, k.sweepAt = epoch, s.uptime()+restPerSweep*(s.uptime()-began)
		}
	}()
}

// Sweep merges every key of the table, and reports whether the store was up throughout.
func (k *Keeper) Sweep() bool {
	var job garbage.Job
	for keys := range k.limiter.Buckets.Keys() {
		if !k.mergeAll(keys, &job) {
			return false
		}
	}
	return true
}

// mergeAll leaves the server half of its time for decisions.
func (k *Keeper) mergeAll(keys []limit.Key, job *garbage.Job) bool {
	s := k.store
	for some := range slices.Chunk(keys, maxBatch) {
		buckets := make([]bucketOf, len(some))
		for i, key := range some {
			buckets[i] = bucketOf{k.limiter, key}
		}
		d := s.newDeadline(s.patience())
		_, err := s.merge(&d, buckets)
		d.stop()
		// A key that holds a foreign value must not keep the others from their turn.
		if err != nil && !serverSaid(err, "did not write") && !serverSaid(err, "WRONGTYPE") {
			return false
		}
		if len(some) == maxBatch {
			time.Sleep(s.uptime() - d.began)
			job.Step()
		}
	}
	return true
}
