package succession

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

// version1 must open whole in every later release.
const version1 = `{"version":1,"limiters":[{"name":"b.test:rate_limit:per-month","site":"b.test","other_sites":["a.test"],"inline":true,"unnamed":true,` +
	`"reads":"header:X /32 /64","counting":"fixed_window per month","counts_as":"a.test:rate_limit:per-month","spelling":"{http.request.header.X}",` +
	`"quota":true,"saved":"","seen":"2999-01-01T00:00:00Z"}]}`

func monthly(name string) *Limiter {
	table := limit.NewBuckets(limit.TokenBucket, 2*mostRetiredKeys)
	return &Limiter{
		Entry:   Entry{Name: name, Reads: "header:X /32 /64", Counting: "fixed_window per month", Quota: true},
		Written: "header:X", Persists: true, Main: table, Tables: map[string]*limit.Buckets{name: table},
	}
}

// run loads a config that has one limiter, lets it save, and returns what it logged.
func run(r *Registry, disk *storagetest.Storage, l *Limiter, loaded func()) string {
	var log strings.Builder
	d := r.Begin(durable.Open(disk), slog.New(slog.NewTextHandler(&log, nil)))
	d.Add(l)
	loaded()
	d.Start(nil)
	ctx, stop := context.WithCancel(context.Background())
	stop()
	d.Run(ctx)
	return log.String()
}

func TestAnEarlierNameIsFoundOnceTheStorageWorks(t *testing.T) {
	disk, r := storagetest.New(storagetest.Plain), new(Registry)
	disk.Put(documentKey, version1)
	disk.Fail(errors.New("no such device"))
	if log := run(r, disk, monthly("b.test:rate_limit:per-month"), func() { disk.Fail(nil) }); !strings.Contains(log, "caddy reload --force") {
		t.Errorf("the start logged %q", log)
	}
	l := monthly("b.test:rate_limit:per-month")
	if run(r, disk, l, func() {}); l.CountsAs != "a.test:rate_limit:per-month" || l.Spelling != "{http.request.header.X}" {
		t.Errorf("after the reload it is %+v", l.Entry)
	}
}

func TestADocumentThatCannotBeReadIsNamedAndLeftAlone(t *testing.T) {
	for stored, fix := range map[string]string{
		version1[:100]: "damaged", "{}": "damaged", `{"version":1,"limiters":[{}]}`: "damaged", `{"version":2}`: "upgrade this node",
	} {
		disk, l := storagetest.New(storagetest.Plain), monthly("monthly")
		disk.Put(documentKey, stored)
		log := run(new(Registry), disk, l, func() {})
		if !strings.Contains(log, fix) || !strings.Contains(log, documentKey) || disk.All()[documentKey] != stored || l.CountsAs != "monthly" {
			t.Errorf("%s became %s, and the load logged %s", stored, disk.All()[documentKey], log)
		}
	}
}

func TestTablesThatAreLeftBehindAreBoundedAndEnd(t *testing.T) {
	disk, r := storagetest.New(storagetest.Plain), new(Registry)
	for i, name := range []string{"first", "second", "third", "running"} {
		l := monthly(name)
		for key := range []int{10, mostRetiredKeys - 15, 10, 0}[i] {
			limit.Take(0, []limit.Charge{{Limiter: &limit.Limiter{Buckets: l.Main}, Key: limit.Key{Lo: uint64(key)}, Quota: limit.Quota{Events: 1, Window: time.Hour}, Cost: 1}})
		}
		run(r, disk, l, func() {})
	}
	if r.retiredAs("first") != nil || r.retiredAs("second") == nil || r.retiredAs("third") == nil {
		t.Errorf("%d tables are kept", len(r.retired))
	}
	if r.sweep(int64(2 * time.Hour)); len(r.retired) != 0 {
		t.Errorf("%d tables outlast their counts", len(r.retired))
	}
}

func TestEditsOfOneLimiterLeaveFewTablesBehind(t *testing.T) {
	disk, r := storagetest.New(storagetest.Plain), new(Registry)
	load := func(name, identity string) {
		l := monthly(name)
		l.Tables = map[string]*limit.Buckets{identity: l.Main}
		limit.Take(0, []limit.Charge{{Limiter: &limit.Limiter{Buckets: l.Main}, Quota: limit.Quota{Events: 1, Window: time.Hour}, Cost: 1}})
		run(r, disk, l, func() {})
	}
	load("removed", "removed")
	for edit := range 100 {
		load("edited", strconv.Itoa(edit))
	}
	if len(r.retired) != 1+mostRetiredOfOne || r.retiredAs("removed") == nil || r.retiredAs("98") == nil {
		t.Errorf("the tables left behind are %v", r.retired)
	}
}
