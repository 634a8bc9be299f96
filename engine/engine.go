// Package engine turns a [Config] into policies and puts events to them. It
// knows nothing of Caddy: a transport attaches a directive to get a [Gate],
// builds an [Event] for each request or connection, and renders the
// [Decision]s that come back.
package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bots"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/exempt"
	"github.com/caddyguard/caddy-guard/engine/internal/firewall"
	"github.com/caddyguard/caddy-guard/engine/internal/locator"
	"github.com/caddyguard/caddy-guard/engine/internal/notify"
	"github.com/caddyguard/caddy-guard/engine/internal/passes"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
	"github.com/caddyguard/caddy-guard/engine/internal/succession"
)

// upkeepInterval is how often idle buckets are reclaimed.
const upkeepInterval = time.Second

// Host is what the surrounding program lends to an engine. Every field is
// optional.
type Host struct {
	// Log belongs to this config.
	Log *slog.Logger
	// ProcessLog is for state that outlives this config and its log writers.
	ProcessLog *slog.Logger
	// Pool carries state from one config to the next.
	Pool pool.Pool
	// Expand resolves load-time placeholders such as {env.NAME}.
	Expand func(string) (string, error)
	// OnCrossing hears of keys that go over a limit. It must not block.
	OnCrossing func(Crossing)
	// OnBan hears of the bans that are earned here, and how many it did not hear
	// of since the last. It must not block.
	OnBan func(ban api.Ban, omitted uint64)
	// IsProxy reports a trusted proxy, on which no ban that holds everywhere falls.
	IsProxy func(netip.Addr) bool
	// Proxies and Sockets list the trusted proxies and where the servers listen. A config
	// with `nftables` needs both, and asks for the sockets once it has started.
	Proxies func() []netip.Prefix
	Sockets func() []Socket
	// Exiting reports that the process is shutting down, which ends all waiting.
	Exiting func() bool
	// Storage keeps overrides, bans, counts, fetched copies and the challenge secret across
	// restarts. Without it, the engine starts with none and asks no store for overrides before it serves.
	Storage durable.Backend
	// Committed reports whether this config has become the running one. Until
	// then the engine saves and shares no override. Unset, it is so at Start.
	Committed func() bool
	// Offline checks a config without fetching: its URLs and DNS names stay empty.
	Offline bool

	// keepsModes and copies are for [NewTrial].
	keepsModes bool
	copies     map[string][]byte
}

// Engine is one loaded config. Its gates keep working after [Engine.Close],
// because requests and connections outlive a reload.
type Engine struct {
	host Host
	// storage is nil if the host has none.
	storage    *durable.Storage
	ringSize   Size
	debug      bool
	files      *source.Set
	locators   map[string]*locator.Locator
	stores     map[string]*redisstore.Store
	crawlers   *bots.Directory
	control    *control.Control
	bans       engineBans
	challenges *passes.Desk
	handover   handover
	leases     *pool.Leases
	succession *succession.Load
	webhooks   []*notify.Webhook
	// rehearses is set for the engine of a replay, which counts in memory and enforces log_only.
	rehearses bool
	// friends are the clients of never_ban.
	friends *exempt.Set
	// firewall is nil without `nftables`.
	firewall *firewall.Mirror
	// operator stands for the bans of `caddy guard ban`.
	operator *Policy
	// warnedOfHiddenIP keeps that warning to one line a load.
	warnedOfHiddenIP atomic.Bool

	mu       sync.Mutex
	policies map[string]*Policy
	started  bool
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// New checks the config and reads its files. It connects only to fetch a URL
// of which there is no copy yet, and changes no pooled state,
// so a load that fails later has harmed nothing.
func New(config Config, host Host) (*Engine, error) { return newEngine(config, host, false) }

func newEngine(config Config, host Host, rehearses bool) (*Engine, error) {
	if host.Log == nil {
		host.Log = slog.New(slog.DiscardHandler)
	}
	if host.ProcessLog == nil {
		host.ProcessLog = host.Log
	}
	if host.Expand == nil {
		host.Expand = func(text string) (string, error) { return text, nil }
	}
	e := &Engine{
		leases:    pool.From(host.Pool),
		rehearses: rehearses,
		host:      host,
		storage:   durable.Open(host.Storage),
		debug:     host.Log.Enabled(context.Background(), slog.LevelDebug),
		locators:  map[string]*locator.Locator{},
		stores:    map[string]*redisstore.Store{},
		policies:  map[string]*Policy{},
		friends:   new(exempt.Set),
	}
	e.beginSuccession()
	e.files = source.NewSet(host.Log, func(path string) *source.Counters {
		return pool.Zero[source.Counters](e.leases, "source", path)
	})
	e.files.Join(pool.Zero[source.Process](e.leases, "sources", ""))
	e.files.FetchWith(source.Downloads{Storage: e.storage, Offline: host.Offline, Copies: host.copies})
	if err := e.load(config); err != nil {
		e.Close()
		return nil, err
	}
	e.control, e.operator = e.newControl(config), e.newOperator()
	return e, nil
}

func (e *Engine) load(config Config) error {
	if e.ringSize = cmp.Or(config.RecentRequests, replay.DefaultRingSize); e.ringSize != SizeOff {
		if err := between("recent_requests", e.ringSize, replay.SmallestRing, replay.LargestRing); err != nil {
			return err
		}
	}
	for _, address := range config.Notify {
		if err := e.addWebhook(address); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Stores)) {
		if err := e.addStore(name, config.Stores[name]); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.GeoLocators)) {
		if err := e.addLocator(name, config.GeoLocators[name]); err != nil {
			return err
		}
	}
	if err := cmp.Or(e.loadChallenge(config.Challenge), e.loadCrawlers(config.Crawlers)); err != nil {
		return err
	}
	if config.NFTables && !e.rehearses {
		if err := e.addFirewall(); err != nil {
			return err
		}
	}
	if c := config.CrowdSec; c != nil && !e.rehearses {
		if err := e.addCrowdSec(*c); err != nil {
			return c.Origin.Wrap("crowdsec", err)
		}
	}
	for _, named := range config.policies() {
		if err := CheckName(named.name); err != nil {
			return named.config.common().Origin.Wrap(string(named.config.kind()), err)
		}
		if _, err := e.define(named.name, named.config); err != nil {
			return err
		}
	}
	// Exemptions come last: they may name any ip_acl or bot_acl.
	for _, p := range e.Policies() {
		if err := e.resolveExemptions(p); err != nil {
			return err
		}
	}
	return firstError(e.resolveFriends(config.NeverBan), e.AwaitLists())
}

// Start begins the background work: watching files and URLs, reclaiming idle buckets,
// connecting to stores and following overrides. Nothing can be attached
// afterwards.
func (e *Engine) Start() {
	policies := e.Policies()
	ctx, stop := context.WithCancel(context.Background())
	e.mu.Lock()
	e.started, e.stop = true, stop
	e.mu.Unlock()
	e.joinStarted()

	for _, s := range e.stores {
		s.Start()
	}
	counts := e.savedCounts()
	restored := counts.BeginRestore()
	e.control.Restore()
	e.inheritBans()
	restored()
	e.succession.Start(e.host.Committed)
	e.keepCounts(ctx, counts)
	e.keepUsage(ctx)
	e.running.Go(func() { e.control.Run(ctx) })
	e.running.Go(func() { e.keepBans(ctx) })
	e.keepSecret(ctx)
	leave := e.files.Serve()
	e.running.Go(func() {
		defer leave()
		e.files.Run(ctx)
		<-ctx.Done()
	})
	e.running.Go(func() {
		ticker := time.NewTicker(upkeepInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				for _, p := range policies {
					p.upkeep(Now())
				}
				e.challenges.Sweep(Now())
				e.crawlers.Upkeep()
			}
		}
	})
}

// Stop ends the background work.
func (e *Engine) Stop() {
	e.mu.Lock()
	stop := e.stop
	e.mu.Unlock()
	if stop != nil {
		stop()
	}
	e.running.Wait()
	e.succession.Stop()
}

// Close stops the engine and lets go of its pooled state. If another engine of
// the same pool is running, only the gates of this one keep working.
func (e *Engine) Close() {
	e.Stop()
	e.files.Abandon()
	// Requests may have ended since the engine stopped.
	if e.started {
		e.savedCounts().Flush()
		e.books().Flush(e.isLast())
	}
	e.handOver()
	e.leases.ReleaseAll()
}

// Policies returns the named and inline policies, sorted by name.
func (e *Engine) Policies() []*Policy {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.policies), func(a, b *Policy) int {
		return strings.Compare(a.Name(), b.Name())
	})
}

// expand resolves the load-time placeholders in an option's value.
func (e *Engine) expand(option, text string) (string, error) {
	expanded, err := e.host.Expand(text)
	if err != nil {
		return "", fmt.Errorf("%s: %w", option, err)
	}
	return expanded, nil
}
