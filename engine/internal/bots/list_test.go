package bots

import (
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
	"github.com/caddyguard/caddy-guard/internal/dnstest"
)

type agent string

func (a agent) Attribute(*key.Attribute) (string, error) { return string(a), nil }

// directoryOf downloads nothing, so every URL stays missing.
func directoryOf(options Options) *Directory {
	log := slog.New(slog.DiscardHandler)
	files := source.NewSet(log, nil)
	files.FetchWith(source.Downloads{Offline: true})
	return NewDirectory(options, Host{Files: files, Leases: pool.From(nil), Log: log, Locate: func(_, written string) (source.Location, error) {
		if !fetch.IsURL(written) {
			return source.Location{Path: written}, nil
		}
		request, err := fetch.URL(written, written, http.Header{})
		return source.Location{Remote: source.Remote{Request: request}}, err
	}})
}

func listOf(t *testing.T, d *Directory, allow, deny string) *List {
	t.Helper()
	l, err := d.NewList(Entries{Allow: strings.Fields(allow), Deny: strings.Fields(deny)})
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func fileOf(t *testing.T, content string) []string {
	path := filepath.Join(t.TempDir(), "ranges")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{path}
}

func wantProof(t *testing.T, d *Directory, name, address string, want api.Proof) {
	t.Helper()
	if got := d.Await(nowNano(), netip.MustParseAddr(address), agent(name)); got.Proof != want {
		t.Errorf("%s at %s is %s, want %s", name, address, got, want)
	}
}

func TestImpostorIsAClaimThatWasCheckedAndIsFalse(t *testing.T) {
	dns := dnstest.Start(t)
	dns.Both("198.51.100.1", "a.googlebot.com")
	dns.Both("198.51.100.2", "a.search.msn.com")
	d := directoryOf(Options{Resolvers: []string{dns.Address}, Ranges: map[string][]string{
		"googlebot": fileOf(t, `{"creationTime":"2026-01-01T00:00:00.000000","prefixes":[{"ipv4Prefix":"192.0.2.0/28"},{"ipv6Prefix":"2001:db8:1::/64"}]}`),
		"gptbot":    fileOf(t, "192.0.2.16/28\n"),
		"slackbot":  fileOf(t, "192.0.2.32/28\n"),
		"ccbot":     {off},
		// This is the form of Meta's geofeed.
		"facebookexternalhit": fileOf(t, "# Geofeed\n192.0.2.48/28,US,US-OR,Prineville,\n2001:db8:2::/48,IE,IE-MH,Clonee,\n"),
	}})
	listOf(t, d, "", "impostor")
	for _, c := range []struct {
		name, address string
		want          api.Proof
	}{
		{"Googlebot", "192.0.2.1", api.ProofRanges}, {"Googlebot", "2001:db8:1::1", api.ProofRanges}, {"GoogleOther", "192.0.2.1", api.ProofRanges},
		{"Googlebot", "198.51.100.1", api.ProofDNS}, {"Googlebot", "198.51.100.2", api.ProofImpostor}, {"Googlebot", "192.0.2.17", api.ProofImpostor},
		{"Googlebot", "10.0.0.1", api.ProofPending},
		{"GPTBot", "192.0.2.17", api.ProofRanges}, {"GPTBot", "192.0.2.1", api.ProofImpostor},
		{"Slackbot", "192.0.2.33", api.ProofRanges}, {"Slackbot", "192.0.2.1", api.ProofImpostor},
		{"facebookexternalhit", "192.0.2.49", api.ProofRanges},
		{"CCBot", "192.0.2.1", api.ProofImpostor},
		// Bing's list has not loaded.
		{"bingbot", "198.51.100.2", api.ProofDNS}, {"bingbot", "192.0.2.1", api.ProofPending},
		{"Bytespider", "192.0.2.1", api.ProofClaimed}, {"Twitterbot", "192.0.2.1", api.ProofClaimed},
	} {
		wantProof(t, d, c.name, c.address, c.want)
	}
	dns.Fail(true)
	wantProof(t, d, "Googlebot", "203.0.113.1", api.ProofPending)
	wantProof(t, d, "Googlebot", "198.51.100.1", api.ProofDNS)
}

func TestStaleRangesRefuteNobody(t *testing.T) {
	file := fileOf(t, "192.0.2.0/28\n")
	if err := os.Chtimes(file[0], time.Time{}, time.Now().Add(-2*time.Hour)); err != nil {
		t.Fatal(err)
	}
	d := directoryOf(Options{Resolvers: []string{off}, Ranges: map[string][]string{"gptbot": file}})
	d.host.Watch.MaxAge = time.Hour
	listOf(t, d, "", "impostor")
	wantProof(t, d, "GPTBot", "192.0.2.1", api.ProofRanges)
	wantProof(t, d, "GPTBot", "203.0.113.1", api.ProofPending)
}

func TestMostSpecificEntryDecides(t *testing.T) {
	for _, c := range []struct {
		allow, deny, name string
		proof             api.Proof
		want              bool
	}{
		{"", "ai", "", "", true}, {"", "ai", "gptbot", api.ProofRanges, false}, {"", "AI", "gptbot", api.ProofClaimed, false}, {"", "ai", "googlebot", api.ProofImpostor, true},
		{"search", "", "", "", false}, {"search", "", "googlebot", api.ProofDNS, true}, {"search", "", "googlebot", api.ProofPending, false}, {"search", "", "kagibot", api.ProofClaimed, false},
		{"gptbot", "ai", "", "", true}, {"gptbot", "ai", "gptbot", api.ProofRanges, true}, {"gptbot", "ai", "gptbot", api.ProofPending, false}, {"gptbot", "ai", "ccbot", api.ProofDNS, false},
		{"search", "bingbot", "", "", false}, {"search", "bingbot", "bingbot", api.ProofDNS, false},
		{"", "impostor", "googlebot", api.ProofImpostor, false}, {"", "impostor", "googlebot", api.ProofPending, true},
	} {
		var claim *api.Crawler
		if c.name != "" {
			claim = named(c.name)[0].with(c.proof)
		}
		if _, allowed := listOf(t, directoryOf(Options{Resolvers: []string{off}}), c.allow, c.deny).decide(claim); allowed != c.want {
			t.Errorf("%+v: allowed is %v", c, allowed)
		}
	}
}

func TestOnlyNeededSourcesAreOpened(t *testing.T) {
	for _, c := range []struct {
		allow, deny string
		want        []string
	}{
		{"", "seo googlebot", nil},
		{"gptbot", "ai", []string{"https://example.com/robots.json", "https://openai.com/gptbot.json"}},
		{"search", "googlebot applebot bingbot", []string{"https://duckduckgo.com/duckduckbot.json"}},
	} {
		d := directoryOf(Options{Catalog: "https://example.com/robots.json", Resolvers: []string{off}})
		all, _ := listOf(t, d, c.allow, c.deny).Sources()
		if !slices.Equal(all, c.want) || len(d.host.Files.Status(time.Now())) != len(c.want) || d.hosts != nil {
			t.Errorf("%+v: %v", c, all)
		}
	}
}
