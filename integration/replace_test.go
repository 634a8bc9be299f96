package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
)

// Every good version of a file denies one client and serves another. Only the
// second version denies the newcomer.
const (
	replaceDenied   = "192.0.2.1"
	replaceServed   = "198.51.100.1"
	replaceNewcomer = "203.0.113.1"

	replaceReloads = "caddy_guard_source_reloads_total"
	replaceWarning = "the last good data keeps serving"
)

var replaceBuilt = time.Unix(1_700_000_000, 0)

// replaceKind is one kind of watched file.
type replaceKind struct {
	// definition defines the policy NAME on the file FILE, with OPTIONS.
	definition, directive string
	first, second         string
	bad                   map[string]string
}

func replaceKinds(t *testing.T) map[string]replaceKind {
	database := func(texas string, networks ...string) string {
		places := map[string]string{"198.51.100.0/24": "DE", "2001:db8::/32": "DE"}
		for _, network := range networks {
			places[network] = texas
		}
		db := mmdbtest.Countries(places)
		db.Built = replaceBuilt
		return string(db.Bytes(t))
	}
	const page = "<html><body>502 Bad Gateway</body></html>"
	const geoACL = "\ngeo_acl NAME deny US {\nlocator NAME\n}\n"
	second := database("US-TX", "192.0.2.0/24", "203.0.113.0/24")
	return map[string]replaceKind{
		"list": {
			"ip_acl NAME deny_file FILE {\nOPTIONS\n}\n", "ip_acl",
			"192.0.2.0/24\n", "192.0.2.0/24\n203.0.113.0/24\n",
			map[string]string{"page": page, "cut": "203.0.113.0/24\n192.0."},
		},
		"geofeed": {
			"geo_locator NAME geofeed {\nfile FILE\nOPTIONS\n}" + geoACL, "geo_acl",
			"192.0.2.0/24,US\n", "192.0.2.0/24,US\n203.0.113.0/24,US\n",
			map[string]string{"page": page, "empty": "", "comments": "# no entries today\n"},
		},
		"database": {
			"geo_locator NAME mmdb FILE {\nOPTIONS\n}" + geoACL, "geo_acl",
			database("US-TX", "192.0.2.0/24"), second,
			map[string]string{"page": page, "empty": "", "cut": second[:len(second)/2], "poorer": database("US", "203.0.113.0/24")},
		},
	}
}

// replaceSite is a Caddy that serves each of its files' policies on /<name>.
type replaceSite struct {
	*ct.Caddy
	t                       *testing.T
	definitions, directives string
	files                   map[string]replaceKind
	ticks                   int
}

func newReplaceSite(t *testing.T) *replaceSite {
	s := &replaceSite{Caddy: ct.New(t), t: t, files: map[string]replaceKind{}}
	s.WriteFile("clock/data", "192.0.2.1\n")
	s.definitions = "ip_acl clock deny_file clock/data {\nreload_interval 1s\n}\n"
	return s
}

// add defines a policy on <name>/data, laid out as in a Kubernetes volume if volume is set.
func (s *replaceSite) add(name string, kind replaceKind, options string, volume bool) {
	if volume {
		s.swapVolume(name, "..v1", kind.first)
		s.check(os.Symlink("..data/data", s.Path(name+"/data")))
	} else {
		s.WriteFile(name+"/data", kind.first)
	}
	s.files[name] = kind
	s.definitions += strings.NewReplacer("NAME", name, "FILE", name+"/data", "OPTIONS", options).Replace(kind.definition)
	s.directives += fmt.Sprintf("%s /%s %[2]s\n", kind.directive, name)
}

func (s *replaceSite) config() string { return ct.Site(s.definitions, s.directives) }

func (s *replaceSite) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *replaceSite) rename(name, content string) {
	s.WriteFile(name+"/new", content)
	s.check(os.Rename(s.Path(name+"/new"), s.Path(name+"/data")))
}

func (s *replaceSite) swapVolume(name, version, content string) {
	s.WriteFile(filepath.Join(name, version, "data"), content)
	link := s.Path(name + "/..data_tmp")
	s.check(errors.Join(os.Symlink(version, link), os.Rename(link, s.Path(name+"/..data"))))
}

func replaceSource(name string) string { return "source=" + name + "/data" }

func (s *replaceSite) awaitReloads(name, result string, count int) {
	s.t.Helper()
	ct.Eventually(s.t, result+" of "+name, func() bool {
		return s.Metric(replaceReloads, replaceSource(name), "result="+result) >= float64(count)
	})
}

// tick returns once the watcher has noticed and loaded another file, and so has
// had its chance with every file.
func (s *replaceSite) tick() {
	s.ticks++
	s.rename("clock", fmt.Sprintf("192.0.2.%d\n", s.ticks+1))
	s.awaitReloads("clock", "success", s.ticks)
}

// traffic checks the two verdicts that no good version changes, until stop.
func (s *replaceSite) traffic() (stop func()) {
	done := make(chan struct{})
	var clients sync.WaitGroup
	for client, want := range map[string]int{replaceDenied: 403, replaceServed: 200} {
		clients.Go(func() {
			for {
				for name := range s.files {
					if response, err := s.Try("/"+name, ct.From(client)); err != nil || response.Status != want {
						s.t.Errorf("%s gave %s status %d, want %d (%v)", name, client, response.Status, want, err)
						return
					}
				}
				select {
				case <-done:
					return
				case <-time.After(20 * time.Millisecond):
				}
			}
		})
	}
	return func() {
		close(done)
		clients.Wait()
	}
}

func (s *replaceSite) wantNewcomer(status int) {
	s.t.Helper()
	for name := range s.files {
		s.Want(status, "/"+name, ct.From(replaceNewcomer))
	}
}

func TestGoodReplacementsTakeEffectUnderTraffic(t *testing.T) {
	t.Parallel()
	s := newReplaceSite(t)
	kinds := replaceKinds(t)
	for name, kind := range kinds {
		for _, way := range []string{"rename", "rewrite", "volume"} {
			s.add(name+"-"+way, kind, "reload_interval 1s", way == "volume")
		}
	}
	s.Start(s.config())
	defer s.traffic()()
	s.wantNewcomer(200)

	for name, kind := range kinds {
		s.rename(name+"-rename", kind.second)
		s.WriteFile(name+"-rewrite/data", kind.second)
		s.swapVolume(name+"-volume", "..v2", kind.second)
		s.check(os.RemoveAll(s.Path(name + "-volume/..v1")))
	}
	for name := range s.files {
		s.awaitReloads(name, "success", 1)
	}
	s.wantNewcomer(403)
	s.WantMetric(float64(len(s.files)), replaceReloads, "result=success")
	for name, entries := range map[string]float64{"list-rename": 2, "geofeed-rename": 2, "database-rename": 4} {
		s.WantMetric(entries, "caddy_guard_source_entries", replaceSource(name))
	}
}

func TestBadReplacementsLeaveTheLastGoodDataServing(t *testing.T) {
	t.Parallel()
	s := newReplaceSite(t)
	spoil := map[string]func(){}
	for name, kind := range replaceKinds(t) {
		spoil[name+"-missing"] = func() { s.check(os.Remove(s.Path(name + "-missing/data"))) }
		s.add(name+"-missing", kind, "reload_interval 1s", false)
		for flaw, content := range kind.bad {
			spoil[name+"-"+flaw] = func() { s.rename(name+"-"+flaw, content) }
			s.add(name+"-"+flaw, kind, "reload_interval 1s", false)
		}
	}
	s.Start(s.config())
	defer s.traffic()()

	for _, do := range spoil {
		do()
	}
	for name := range s.files {
		s.awaitReloads(name, "failure", 1)
	}
	s.tick()
	s.wantNewcomer(200)
	s.WantMetric(float64(len(s.files)), replaceReloads, "result=failure")
	for name := range s.files {
		s.WantLogs(1, `"level":"warn"`, replaceWarning, name+"/data")
	}

	for name, kind := range s.files {
		s.rename(name, kind.second)
	}
	for name := range s.files {
		s.awaitReloads(name, "success", 1)
	}
	s.wantNewcomer(403)
}

func TestFileThatKeepsChangingIsLoadedOnceItStops(t *testing.T) {
	t.Parallel()
	s := newReplaceSite(t)
	for name, kind := range replaceKinds(t) {
		s.add(name, kind, "reload_interval 1s", false)
	}
	s.Start(s.config())
	defer s.traffic()()

	// Each version is whole, so that a stalled test cannot leave a wrong one.
	ct.Eventually(t, "a warning about each file", func() bool {
		for name, kind := range s.files {
			s.rename(name, kind.second)
		}
		return len(s.Logs(replaceWarning, "keeps changing")) >= len(s.files)
	})
	for name := range s.files {
		s.awaitReloads(name, "failure", 1)
		s.awaitReloads(name, "success", 1)
	}
	s.wantNewcomer(403)
}

func TestEmptiedListTakesEffectAfterOneMoreInterval(t *testing.T) {
	t.Parallel()
	s := newReplaceSite(t)
	s.add("list", replaceKinds(t)["list"], "reload_interval 1s", false)
	s.Start(s.config())

	emptied := time.Now()
	s.rename("list", "")
	ct.Eventually(t, "the empty list", func() bool { return s.Get("/list", ct.From(replaceDenied)).Status == 200 })
	if waited := time.Since(emptied); waited < time.Second {
		t.Errorf("it took effect after %s", waited)
	}
	s.WantLogs(1, `"level":"warn"`, "stayed empty")
	s.awaitReloads("list", "success", 1)
	s.WantMetric(0, "caddy_guard_source_entries", replaceSource("list"))
}

func TestReloadIntervalOffWaitsForAConfigReload(t *testing.T) {
	t.Parallel()
	s := newReplaceSite(t)
	for name, kind := range replaceKinds(t) {
		s.add(name, kind, "reload_interval off", false)
	}
	s.Start(s.config())
	for name, kind := range s.files {
		s.rename(name, kind.second)
	}
	s.tick()
	s.wantNewcomer(200)

	s.Reload(s.config())
	s.wantNewcomer(403)
	s.WantMetric(1, replaceReloads) // the tick, counted across the reload
	s.tick()                        // the new config watches too
}

func TestMaxAgeWarnsAndKeepsServing(t *testing.T) {
	t.Parallel()
	const stale, timestamp = "caddy_guard_source_stale", "caddy_guard_source_timestamp_seconds"
	s := newReplaceSite(t)
	for name, kind := range replaceKinds(t) {
		s.add(name, kind, "reload_interval 1s\nmax_age 24h", false)
		// A database is as old as its build, however lately it was copied.
		if name != "database" {
			s.check(os.Chtimes(s.Path(name+"/data"), replaceBuilt, replaceBuilt))
		}
	}
	s.Start(s.config())
	defer s.traffic()()
	for name := range s.files {
		s.WantMetric(1, stale, replaceSource(name))
		s.WantMetric(float64(replaceBuilt.Unix()), timestamp, replaceSource(name))
	}

	s.rename("list", s.files["list"].second)
	s.rename("geofeed", s.files["geofeed"].first) // a download that found nothing new
	s.rename("database", string(mmdbtest.Countries(map[string]string{"192.0.2.0/24": "US-TX"}).Bytes(t)))
	ct.Eventually(t, "every file to be fresh", func() bool { return s.Metric(stale) == 0 })
	s.WantLogs(len(s.files), `"level":"warn"`, "older than max_age")
}
