package bots

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

const (
	// catalogMaxAge is how long its publisher may fail before a catalog counts as stale.
	catalogMaxAge = 48 * time.Hour
	// mostAwaited bounds the lookups that a replay waits for.
	mostAwaited = 2000
)

// Directory names the crawlers of one config. It opens a source only when a list needs it.
// Lists are made while the config loads; after that it is safe for concurrent use.
type Directory struct {
	options Options
	host    Host
	// inUse is set once there is a list.
	inUse bool
	// catalog, checks and hosts are nil until a list needs them. checks follows the table.
	catalog *source.File[index]
	checks  []*check
	hosts   *hosts

	awaited   atomic.Int64
	sawOutage atomic.Bool
}

// check is how one crawler is verified in this config.
type check struct {
	// ranges is nil if only DNS can tell.
	ranges         *ipacl.List
	sources        []string
	byDNS, refutes bool
	// stale is set while a publisher has failed for so long that its crawler may have new addresses.
	stale atomic.Bool
}

// NewDirectory takes options that have passed their check.
func NewDirectory(options Options, host Host) *Directory {
	return &Directory{options: options, host: host}
}

// InUse reports whether the config has a bot_acl.
func (d *Directory) InUse() bool { return d.inUse }

func (d *Directory) locate(option, written string) (source.Location, error) {
	at, err := d.host.Locate(option, written)
	if at.IsRemote() {
		at.Remote.Optional, at.Remote.Later = true, !d.host.Patient
	}
	return at, err
}

func (d *Directory) openCatalog() error {
	if d.catalog != nil || d.options.Catalog == "" {
		return nil
	}
	at, err := d.locate("catalog", d.options.Catalog)
	if err != nil {
		return err
	}
	watch := d.host.Watch
	if at.IsRemote() {
		watch.MaxAge = catalogMaxAge
	}
	if d.catalog, err = source.OpenAt(d.host.Files, at, watch, catalogFormat, nil); err != nil {
		return fmt.Errorf("catalog: %w", err)
	}
	return nil
}

// openCheck readies the proofs of a crawler that can be verified.
func (d *Directory) openCheck(c *crawler) (*check, error) {
	if d.checks == nil {
		d.checks = make([]*check, len(table))
	}
	if d.checks[c.id] != nil {
		return d.checks[c.id], nil
	}
	k := &check{byDNS: len(c.domains) > 0 && d.options.asksDNS(), refutes: d.options.canRefute(c)}
	options := ipacl.Options{Watch: d.host.Watch}
	sources, _ := d.options.rangesOf(c)
	for _, written := range sources {
		at, err := d.locate("ranges", written)
		if err != nil {
			return nil, err
		}
		options.Rules = append(options.Rules, ipacl.Rule{Allow: true, File: at.Path, Remote: at.Remote})
	}
	if len(sources) > 0 {
		var err error
		if k.ranges, err = ipacl.New(d.host.Files, d.host.Log.With("crawler", c.name), options); err != nil {
			return nil, fmt.Errorf("ranges of %s: %w", c.name, withoutOption(err))
		}
		k.sources, _ = k.ranges.Sources()
	}
	if k.byDNS && d.hosts == nil {
		servers, _ := d.options.servers() // Check has accepted them
		create := func() (*hosts, error) { return newHosts(askServers(servers)), nil }
		d.hosts, _ = pool.Acquire(d.host.Leases, "crawlers' hosts", strings.Join(servers, " "), create, (*hosts).close) // create cannot fail
	}
	d.checks[c.id] = k
	return k, nil
}

func (d *Directory) claimOf(request key.Attributes) *crawler {
	agent, _ := key.Read(request, key.UserAgent) // a log without it shows no claim
	if d.catalog != nil {
		return d.catalog.Current().claim(agent)
	}
	return builtIn().claim(agent)
}

// Identify returns who a request claims to be, or nil. It starts any lookup that the proof lacks.
func (d *Directory) Identify(now int64, client netip.Addr, request key.Attributes) *api.Crawler {
	c := d.claimOf(request)
	if c == nil {
		return nil
	}
	return c.with(d.prove(now, client, c, false))
}

// Await is [Directory.Identify] for an operator's question, which can wait for DNS.
func (d *Directory) Await(now int64, client netip.Addr, request key.Attributes) *api.Crawler {
	c := d.claimOf(request)
	if c == nil {
		return nil
	}
	return c.with(d.prove(now, client, c, true))
}

func (d *Directory) prove(now int64, client netip.Addr, c *crawler, wait bool) api.Proof {
	if c.id < 0 || d.checks == nil || d.checks[c.id] == nil || !client.IsValid() {
		return api.ProofClaimed
	}
	k := d.checks[c.id]
	// This is read first, so that a list which arrives meanwhile refutes nothing.
	certain := k.ranges == nil || k.ranges.IsWhole() && !k.stale.Load()
	if k.ranges != nil && k.ranges.Allows(client) {
		return api.ProofRanges
	}
	if k.byDNS {
		host, known := d.hostOf(now, client, wait)
		if known && c.hasDomainOf(host) {
			return api.ProofDNS
		}
		certain = certain && known
	}
	switch {
	// The real crawler may be behind a proxy that hides its address.
	case !certain, ipacl.IsPrivate(client), d.host.IsProxy != nil && d.host.IsProxy(client):
		return api.ProofPending
	case k.refutes:
		return api.ProofImpostor
	}
	return api.ProofClaimed
}

func (d *Directory) hostOf(now int64, client netip.Addr, wait bool) (host string, known bool) {
	switch {
	case d.host.Offline:
	case d.host.Patient:
		if d.hosts.isDue(now, client) && d.hosts.outage() == nil && d.awaited.Add(1) <= mostAwaited {
			d.hosts.lookUp(lookup{client, now})
		}
	case !wait:
		return d.hosts.of(now, client, true)
	default:
		if _, known := d.hosts.of(now, client, false); !known {
			d.hosts.lookUp(lookup{client, now})
		}
	}
	return d.hosts.of(now, client, false)
}

// Upkeep notes which ranges are stale, and logs a resolver that has gone down.
func (d *Directory) Upkeep() {
	if d.checks == nil {
		return
	}
	var stale []string
	for _, status := range d.host.Files.Status(time.Now()) {
		if status.Stale {
			stale = append(stale, status.Path)
		}
	}
	for _, k := range d.checks {
		if k != nil {
			k.stale.Store(slices.ContainsFunc(k.sources, func(name string) bool { return slices.Contains(stale, name) }))
		}
	}
	outage := d.outage()
	known := d.sawOutage.Swap(outage != "")
	if outage != "" && !known {
		d.host.Log.Warn("crawlers cannot be verified by DNS", "condition", string(api.ConditionSourceMissing), "detail", outage)
	}
}

func (d *Directory) outage() string {
	if d.hosts == nil {
		return ""
	}
	err := d.hosts.outage()
	if err == nil {
		return ""
	}
	return fmt.Sprintf("The last lookups of crawlers' addresses all failed (%v), so new ones count as ordinary clients. "+
		"Check the DNS server, or name another with `resolvers` in `crawlers`.", err)
}
