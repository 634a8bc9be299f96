package bots

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

const (
	off = "off"
	// everyone stands for all crawlers in the option `ranges`.
	everyone = "all"
)

// Options are those of the block `crawlers`, as they were written.
type Options struct {
	Catalog   string
	Ranges    map[string][]string
	Resolvers []string
}

// Host is what a config lends to its directory.
type Host struct {
	Files  *source.Set
	Leases *pool.Leases
	Log    *slog.Logger
	// Locate reads a path or a URL of an option.
	Locate func(option, written string) (source.Location, error)
	Watch  source.Watch
	// IsProxy may be nil.
	IsProxy func(netip.Addr) bool
	// Offline asks no DNS. Patient, which is for a replay, waits for DNS and for downloads.
	Offline, Patient bool
}

// Check finds the mistakes that show without reading a file.
func (o Options) Check() error {
	for _, name := range slices.Sorted(maps.Keys(o.Ranges)) {
		if err := checkRanges(name, o.Ranges[name]); err != nil {
			return setting.BadValue("ranges", name, err)
		}
	}
	_, err := o.servers()
	return err
}

func checkRanges(name string, sources []string) error {
	if name != everyone && len(named(name)) == 0 {
		return unknownEntry(name, everyone)
	}
	if len(sources) == 0 || slices.Contains(sources, "") || len(sources) > 1 && slices.Contains(sources, off) {
		return fmt.Errorf("write `ranges %s <file or URL>...`, or `ranges %[1]s off` alone", name)
	}
	for _, written := range sources {
		if _, err := ipacl.ParseEntry(written); err == nil {
			return fmt.Errorf("%q is an address: put it in a file and name that, or use an ip_acl", written)
		}
	}
	return nil
}

func unknownEntry(entry, alsoTaken string) error {
	choices := append(slices.Clone(categories), alsoTaken)
	for _, c := range table {
		choices = append(choices, c.name)
	}
	if c := builtIn().claim(entry); c != nil {
		return fmt.Errorf("%q goes by another name here: write %s", entry, c.name)
	}
	if closest, ok := suggest.Closest(entry, choices); ok {
		return fmt.Errorf("%q is no crawler or category: did you mean %q?", entry, closest)
	}
	return fmt.Errorf("%q is no crawler or category: write one of %s, %s, or a name from docs/bot_acl.md", entry, strings.Join(categories, ", "), alsoTaken)
}

func (o Options) asksDNS() bool { return !slices.Equal(o.Resolvers, []string{off}) }

func (o Options) servers() (servers []string, err error) {
	if !o.asksDNS() {
		return nil, nil
	}
	for _, written := range o.Resolvers {
		server, err := withPort(written)
		if err != nil {
			return nil, setting.BadValue("resolvers", written, err)
		}
		servers = append(servers, server)
	}
	return servers, nil
}

// rangesOf returns a crawler's sources, and whether they are the table's. What replaces
// one crawler's source also replaces it for the others that share it.
func (o Options) rangesOf(c *crawler) (sources []string, usual bool) {
	names := []string{c.name}
	for _, other := range table {
		if len(c.ranges) > 0 && slices.Equal(c.ranges, other.ranges) {
			names = append(names, other.name)
		}
	}
	for _, name := range append(names, c.category, everyone) {
		if sources, ok := o.Ranges[name]; ok {
			return slices.DeleteFunc(slices.Clone(sources), func(written string) bool { return written == off }), false
		}
	}
	return c.ranges, true
}

// canVerify reports whether anything could prove a claim to be this crawler.
func (o Options) canVerify(c *crawler) bool {
	sources, _ := o.rangesOf(c)
	return len(sources) > 0 || len(c.domains) > 0 && o.asksDNS()
}

// canRefute reports whether a claim that fails the checks is false. An operator's own ranges are taken as complete.
func (o Options) canRefute(c *crawler) bool {
	sources, usual := o.rangesOf(c)
	return o.canVerify(c) && (!c.partial || !usual && len(sources) > 0)
}

// withoutOption drops the name of ip_acl's option from one of its errors.
func withoutOption(err error) error { return cmp.Or(errors.Unwrap(err), err) }
