package engine

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/cost"
	"github.com/caddyguard/caddy-guard/internal/redistest"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

// countedPool closes a value with its last reference, as Caddy's does.
type countedPool struct {
	mu     sync.Mutex
	values map[string]io.Closer
	held   map[string]int
}

func (p *countedPool) Acquire(key string, create func() (io.Closer, error)) (value io.Closer, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[key]++; p.held[key] == 1 {
		p.values[key], err = create()
	}
	return p.values[key], err
}

func (p *countedPool) Release(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[key]--; p.held[key] == 0 {
		_ = p.values[key].Close() // the engine's state closes without error
	}
}

// survivor is one unnamed quota of a process, beside a model of what it has served.
type survivor struct {
	t      *testing.T
	random *rand.Rand
	redis  *redistest.Server
	disk   *storagetest.Storage
	pool   *countedPool

	engine *Engine
	gate   *Gate
	config quotaConfig
	// endOutage is nil while the store works.
	endOutage   func()
	storeIsDead bool
	// storedAs has the names under which the store may have counts.
	storedAs map[string]bool
	// refundedSinceRename is set once a refund may have gone to another name than its call did.
	refundedSinceRename bool

	// used is the model: what each customer's calls have cost, with the estimates of those in flight.
	used [4]int64
	// least and most bound what a crash may go back to.
	least, most [4]int64
	calls       []call
	story       []string
}

// quotaConfig is what the edits change.
type quotaConfig struct {
	window, algorithm            string
	limit                        int64
	maxKeys                      int
	store, respelled, newAddress bool
}

type call struct {
	customer   int
	hold       *Hold
	limit      int64
	newAddress bool
}

const estimate = 10

func (s *survivor) tell(format string, values ...any) {
	s.story = append(s.story, fmt.Sprintf(format, values...))
}

func (s *survivor) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v, after\n%s", err, strings.Join(s.story, "\n"))
	}
}

// load starts a config, and closes the one before it.
func (s *survivor) load() {
	c, config := s.config, Config{}
	rate, err := ParseRate(fmt.Sprintf("%d/%s", c.limit, c.window))
	s.must(err)
	quota := RateLimit{
		Common: Common{Origin: Origin{Site: "a.test"}}, Rate: rate, Algorithm: c.algorithm, Persist: new(true), Keys: KeyList{"header:X-Customer"},
		MaxKeys: c.maxKeys, CostFrom: List{"response_header:Cost"}, Estimate: estimate,
	}
	if c.store {
		quota.Store, config.Stores = defaultStore, map[string]Store{defaultStore: {Type: "redis", URL: s.redis.URL(), Timeout: Duration(30 * time.Second)}}
	}
	if c.respelled {
		quota.Keys = KeyList{"{http.request.header.X-Customer}"}
	}
	if c.newAddress {
		quota.Origin = Origin{Site: "b.test", OtherSites: "a.test"}
	}
	e, err := New(config, Host{Pool: s.pool, Storage: s.disk})
	s.must(err)
	attached, err := e.Attach(RateLimitDirective{RateLimit: quota}, Placement{Label: quota.Origin.Site})
	s.must(errors.Join(err, e.CheckSuccession()))
	e.Start()
	if s.engine != nil {
		s.engine.Close()
	}
	s.engine, s.gate = e, attached.Gate
	if c.store {
		s.storedAs[e.Policies()[0].Name()] = true
	}
}

// start is a new process. It gets the storage as it is now, and nothing that the old one saves as it closes.
func (s *survivor) start() {
	disk := storagetest.New(storagetest.Plain)
	if s.engine != nil {
		for key, value := range s.disk.All() {
			disk.Put(key, value)
		}
		s.engine.Close()
	}
	// A real process passes over the resets from before its start.
	_ = disk.Delete(s.t.Context(), "guard/overrides.json")
	if !s.storeIsDead {
		s.redis.Do("DEL", "guard:v1:shared:{overrides}")
		// Only the process that made such a refund can bring it to the earlier name.
		if s.refundedSinceRename {
			s.redis.Do("FLUSHALL")
		}
	}
	s.refundedSinceRename = false
	s.disk, s.pool, s.engine, s.calls = disk, &countedPool{values: map[string]io.Closer{}, held: map[string]int{}}, nil, nil
	s.load()
}

func (s *survivor) event(customer int) *Event {
	return &Event{Client: netip.MustParseAddr("192.0.2.1"), Time: Now(), Attributes: visitor{"X-Customer": strconv.Itoa(customer)}}
}

func (s *survivor) left(customer int) int64 {
	return s.engine.Policies()[0].limiter.Peek(s.event(customer)).Quota.Remaining
}

func (s *survivor) await(what func() error) {
	s.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); what() != nil && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	s.must(what())
}

// agree waits, because a settlement that meets a store which has lost its key is sent again in the background.
func (s *survivor) agree(customer int) {
	s.t.Helper()
	s.await(func() error {
		if got, want := s.left(customer), max(s.config.limit-s.used[customer], 0); got != want {
			return fmt.Errorf("customer %d has %d left, and the model %d", customer, got, want)
		}
		return nil
	})
}

func (s *survivor) add(customer int, amount int64) {
	s.used[customer] += amount
	s.least[customer], s.most[customer] = min(s.least[customer], s.used[customer]), max(s.most[customer], s.used[customer])
}

func (s *survivor) begin() {
	customer := s.random.IntN(len(s.used))
	decisions, hold := s.gate.Decide(s.event(customer), nil)
	served := decisions.Refusal() == nil
	s.tell("customer %d calls, and is served: %v", customer, served)
	if served != (s.used[customer]+estimate <= s.config.limit) {
		s.must(fmt.Errorf("the model has %d of %d used", s.used[customer], s.config.limit))
	}
	if served {
		s.add(customer, estimate)
		s.calls = append(s.calls, call{customer, hold, s.config.limit, s.config.newAddress})
	}
}

func (s *survivor) finish(calls int) {
	for range min(calls, len(s.calls)) {
		i, actual := s.random.IntN(len(s.calls)), 1+s.random.Int64N(3*estimate)
		// An exact log keeps no more than its limit.
		if s.config.algorithm == "sliding_log" {
			actual = min(actual, estimate+max(s.calls[i].limit-s.used[s.calls[i].customer], 0))
		}
		c := s.calls[i]
		s.calls = slices.Delete(s.calls, i, i+1)
		s.tell("a call of customer %d costs %d", c.customer, actual)
		c.hold.SettleCost(c.hold.CostSources()[0], cost.Report{Cost: actual, Found: true, Whole: true}, http.StatusOK, Now())
		c.hold.Release()
		s.refundedSinceRename = s.refundedSinceRename || actual < estimate && c.newAddress != s.config.newAddress
		s.add(c.customer, actual-estimate)
		s.agree(c.customer)
	}
}

func (s *survivor) edit() {
	switch c := &s.config; s.random.IntN(5) {
	case 0:
		c.limit += s.random.Int64N(60)
	case 1:
		c.maxKeys = []int{10, 1000, 50_000}[s.random.IntN(3)]
	case 2:
		c.newAddress = !c.newAddress
	case 3:
		c.respelled = !c.respelled && !c.store // a fleet is told to keep its spelling
	case 4:
		c.store = !c.store && !c.respelled || s.endOutage != nil
	}
	s.tell("the config becomes %+v", s.config)
}

func (s *survivor) awaitStore(down bool) {
	s.await(func() error {
		if health := s.engine.stores[defaultStore].Health(); health.Down != down || health.Up == down {
			return fmt.Errorf("the store is %+v", health)
		}
		return nil
	})
}

func (s *survivor) disturbStore() {
	switch kind := s.random.IntN(3); {
	case s.endOutage != nil:
		s.tell("the store is back")
		s.endOutage()
		s.endOutage, s.storeIsDead = nil, false
		s.awaitStore(false)
	case !s.config.store:
	case kind == 0:
		s.tell("the store is flushed")
		s.redis.Do("FLUSHALL")
	case kind == 1:
		s.tell("the store is killed")
		s.redis.Kill()
		s.endOutage, s.storeIsDead = s.redis.Restart, true
	default:
		s.tell("the store runs out of memory")
		s.redis.FillMemory()
		s.endOutage = s.redis.FreeMemory
	}
	if s.endOutage != nil {
		s.awaitStore(true)
	}
}

// crash loses the calls in flight, which keep their estimates, and perhaps the last two seconds.
func (s *survivor) crash(afterASave bool) {
	s.tell("the process crashes, after a save: %v", afterASave)
	if afterASave {
		time.Sleep(2 * time.Second)
		s.engine.savedCounts().Flush() // on a busy machine the save that was due may be late
		s.least, s.most = s.used, s.used
	}
	s.start()
	for customer := range s.used {
		used := s.config.limit - s.left(customer)
		if used < min(s.least[customer], s.config.limit) || used > s.most[customer] {
			s.must(fmt.Errorf("customer %d has used %d, and the model from %d to %d", customer, used, s.least[customer], s.most[customer]))
		}
		if !afterASave {
			s.reset(customer)
		}
	}
}

func (s *survivor) reset(customer int) {
	s.tell("customer %d is reset", customer)
	// A reset reaches neither a store nor a name that is no longer in the config.
	if len(s.storedAs) > 1 || len(s.storedAs) == 1 && !s.config.store {
		s.redis.Do("FLUSHALL")
	}
	_, err := s.engine.Control().Reset(api.ResetRequest{Target: strconv.Itoa(customer)})
	s.must(err)
	s.add(customer, -s.used[customer])
}

func (s *survivor) step() {
	canReset := s.endOutage == nil
	switch n := s.random.IntN(100); {
	case n < 40:
		s.begin()
	case n < 68:
		s.finish(1)
	case n < 82:
		s.edit()
		s.load()
	case n < 88:
		s.finish(len(s.calls))
		s.tell("the process restarts")
		s.engine.Close()
		if s.random.IntN(2) == 0 {
			s.edit()
		}
		s.start()
		s.least, s.most = s.used, s.used
	case n < 94:
		s.disturbStore()
	case n < 97 && canReset:
		s.finish(len(s.calls))
		s.reset(s.random.IntN(len(s.used)))
	case n == 97:
		s.crash(true)
	case n == 98 && canReset:
		s.crash(false)
	}
	if s.endOutage != nil {
		s.awaitStore(true)
	}
	// A look puts a key back into a store, so some must go without.
	if customer := s.random.IntN(2 * len(s.used)); customer < len(s.used) {
		s.agree(customer)
	}
}

func TestARefundOutlastsARenameThatIsUndone(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	for _, algorithm := range []string{"", "sliding_log", "sliding_window"} {
		redis.Do("FLUSHALL")
		s := &survivor{t: t, redis: redis, storedAs: map[string]bool{}, config: quotaConfig{window: "30d", algorithm: algorithm, limit: 150, store: true}}
		if algorithm == "" {
			s.config.window = "month"
		}
		rename := func() {
			s.config.newAddress = !s.config.newAddress
			s.tell("the %q limiter is renamed", algorithm)
			s.load()
		}
		s.start()
		_, hold := s.gate.Decide(s.event(0), nil)
		rename()
		hold.SettleCost(hold.CostSources()[0], cost.Report{Cost: 7, Found: true, Whole: true}, http.StatusOK, Now())
		hold.Release()
		s.add(0, 7)
		s.agree(0)
		rename()
		s.agree(0)
		s.engine.Close()
	}
}

// GUARD_SEEDS sets how many stories are told.
func TestAQuotaHasWhatWasServedThroughEditsRestartsAndOutages(t *testing.T) {
	t.Parallel()
	seeds, err := strconv.Atoi(os.Getenv("GUARD_SEEDS"))
	if err != nil {
		seeds = 6
	}
	// The stories mostly wait, so they run together whatever -parallel says.
	var stories sync.WaitGroup
	defer stories.Wait()
	turns := make(chan struct{}, 12)
	for seed := range seeds {
		turns <- struct{}{}
		stories.Go(func() {
			defer func() { <-turns }()
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				s := &survivor{t: t, random: rand.New(rand.NewPCG(uint64(seed), 27)), redis: redistest.Start(t, redistest.Options{}), storedAs: map[string]bool{}}
				s.config = quotaConfig{window: "month", limit: 150, store: seed%2 == 0}
				if algorithm := []string{"", "sliding_log", "sliding_window"}[seed/3%3]; seed%3 == 2 {
					s.config.window, s.config.algorithm = "30d", algorithm
				}
				s.start()
				defer func() { s.engine.Close() }()
				for range 150 {
					s.step()
				}
				for customer := range s.used {
					s.agree(customer)
				}
			})
		})
	}
}
