package ipacl

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gaissmai/bart"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

func allow(entries ...string) Rule { return Rule{Allow: true, Entries: entries} }
func deny(entries ...string) Rule  { return Rule{Entries: entries} }

func write(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func listFile(t testing.TB, text string) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), "list.txt"), text)
}

func load(t testing.TB, o Options) (*List, *source.Set, *bytes.Buffer) {
	t.Helper()
	logged := new(bytes.Buffer)
	log := slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
	files := source.NewSet(log, nil)
	l, err := New(files, log, o)
	if err != nil {
		t.Fatal(err)
	}
	return l, files, logged
}

func TestVerdictsAndExplanations(t *testing.T) {
	path := listFile(t, "# feed\n192.0.2.0/24\n192.0.2.10-192.0.2.20\n")
	rules := []Rule{allow("private", "192.0.2.0/25"), deny("10.0.99.0/24"), {File: path}}
	longest, _, _ := load(t, Options{Rules: rules})
	ordered, _, _ := load(t, Options{Rules: rules, Ordered: true, DefaultAllow: true})
	for _, c := range []struct {
		list *List
		addr string
		want Match
	}{
		{longest, "::ffff:10.0.0.1", Match{true, "private", "", 0}},
		{longest, "10.0.99.1", Match{false, "10.0.99.0/24", "", 0}},
		{longest, "192.0.2.20", Match{false, "192.0.2.10-192.0.2.20", path, 3}},
		{longest, "192.0.2.21", Match{true, "192.0.2.0/25", "", 0}},
		{longest, "2001:db8::1", Match{}},
		{ordered, "10.0.99.1", Match{true, "private", "", 0}},
		{ordered, "192.0.2.200", Match{false, "192.0.2.0/24", path, 2}},
		{ordered, "2001:db8::1%eth0", Match{Allowed: true}},
		{ordered, "not an address", Match{}},
	} {
		addr, _ := netip.ParseAddr(c.addr)
		var allowed bool
		allocs := testing.AllocsPerRun(10, func() { allowed = c.list.Allows(addr) })
		if got := c.list.Explain(addr); got != c.want || allowed != c.want.Allowed || allocs != 0 {
			t.Errorf("%s: got %+v and %v with %v allocations, want %+v", c.addr, got, allowed, allocs, c.want)
		}
	}
}

func nestedPrefix(rng *rand.Rand) netip.Prefix {
	var b [16]byte
	for i := range b {
		b[i] = [...]byte{0, 0, 0x20, 0xff}[rng.IntN(4)]
	}
	addr := netip.AddrFrom16(b)
	if rng.IntN(2) == 0 || addr.Is4In6() {
		addr = netip.AddrFrom4([4]byte(b[:4]))
	}
	return netip.PrefixFrom(addr, rng.IntN(addr.BitLen()+1))
}

func TestBothModesAgreeWithNaiveModelAndBart(t *testing.T) {
	t.Parallel()
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 2))
		o := Options{DefaultAllow: seed%2 == 0}
		var oracle bart.Table[bool]
		prefixes := make([]netip.Prefix, 1+rng.IntN(120))
		for i := range prefixes {
			prefixes[i] = nestedPrefix(rng)
			rule := Rule{Allow: rng.IntN(2) == 0, Entries: []string{prefixes[i].String()}}
			o.Rules = append(o.Rules, rule)
			earlier, found := oracle.Get(prefixes[i].Masked())
			oracle.Insert(prefixes[i].Masked(), rule.Allow && (earlier || !found))
		}
		longest, _, _ := load(t, o)
		o.Ordered = true
		ordered, _, _ := load(t, o)
		for _, p := range prefixes {
			r := iprange.FromPrefix(p)
			for _, addr := range []netip.Addr{r.First, r.First.Prev(), r.Last, r.Last.Next()} {
				if !addr.IsValid() || addr.Is4In6() {
					continue
				}
				wantFirst, wantLongest, bits := o.DefaultAllow, o.DefaultAllow, -1
				for i, q := range prefixes {
					if !q.Contains(addr) {
						continue
					}
					if bits < 0 {
						wantFirst = o.Rules[i].Allow
					}
					if q.Bits() > bits || q.Bits() == bits && !o.Rules[i].Allow {
						wantLongest, bits = o.Rules[i].Allow, q.Bits()
					}
				}
				if fromBart, found := oracle.Lookup(addr); found != (bits >= 0) || found && fromBart != longest.Allows(addr) {
					t.Fatalf("seed %d, %s: bart says %v, %v", seed, addr, fromBart, found)
				}
				for list, want := range map[*List]bool{longest: wantLongest, ordered: wantFirst} {
					if list.Allows(addr) != want || list.Explain(addr).Allowed != want {
						t.Fatalf("seed %d, ordered %v, %s: want %v", seed, list == ordered, addr, want)
					}
				}
			}
		}
	}
}

func TestWarnings(t *testing.T) {
	t.Parallel()
	firehol := Rule{File: listFile(t, "192.0.2.0/24\n10.0.0.0/8\n192.168.0.0/16\n")}
	for _, c := range []struct {
		o    Options
		want string
	}{
		{Options{Rules: []Rule{allow("10.0.0.0/8", "10.0.0.0/8"), deny("10.0.99.0/24")}}, ""},
		{Options{Rules: []Rule{allow("10.0.0.0/8", "::1", "::2"), deny("10.0.0.1/8", "::1")}}, "10.0.0.0/8 is both allowed and denied"},
		{Options{Rules: []Rule{allow("192.0.2.0/24", "::1"), firehol}, ExemptsPrivate: true}, "list.txt:1, so it is denied"},
		{Options{Rules: []Rule{allow("10.0.0.0/9", "10.128.0.0/9"), deny("10.0.0.0/8", "10.0.0.1")}, Ordered: true}, "`deny 10.0.0.0/8` never applies"},
		{Options{Rules: []Rule{allow("all"), firehol}, Ordered: true}, "list.txt` never applies"},
		{Options{Rules: []Rule{deny("10.0.0.0/9", "10.0.0.1"), allow("10.0.0.0/8")}, Ordered: true}, ""},
		{Options{Rules: []Rule{deny("192.0.2.1")}}, "allows nobody; add `default allow`"},
		{Options{Rules: []Rule{deny("all")}, DefaultAllow: true}, "allows nobody"},
		{Options{Rules: []Rule{deny("::/0")}, DefaultAllow: true}, ""},
		{Options{Rules: []Rule{firehol}, DefaultAllow: true}, "list.txt:2 denies 10.0.0.0/8, which covers private"},
		{Options{Rules: []Rule{firehol}, DefaultAllow: true, ExemptsPrivate: true}, ""},
		{Options{Rules: []Rule{allow("private"), firehol}, DefaultAllow: true, Ordered: true}, ""},
		{Options{Rules: []Rule{{File: listFile(t, "")}}, DefaultAllow: true}, "has no entries"},
		{Options{Rules: []Rule{{File: listFile(t, "192.0.2.1\nx\ny\n")}}, DefaultAllow: true, SkipBadLines: true}, "skipped 2 bad"},
	} {
		_, _, logged := load(t, c.o)
		if got := logged.String(); !strings.Contains(got, c.want) || strings.Count(got, "\n") != min(len(c.want), 1) {
			t.Errorf("%+v: logged %q, want %q alone", c.o, got, c.want)
		}
	}
}

func TestLoadErrors(t *testing.T) {
	huge := listFile(t, "")
	if err := os.Truncate(huge, maxFileBytes+1); err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	for want, rule := range map[string]Rule{
		"limit of 256 MiB":            {File: huge},
		"deny_file: open missing.txt": {File: "missing.txt"},
		"list.txt:2: ":                {File: listFile(t, "::1\n::x\n")},
		`allow: "example.com"`:        allow("example.com"),
		"either entries or a file":    {},
	} {
		if _, err := New(source.NewSet(log, nil), log, Options{Rules: []Rule{rule}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestIdenticalOptionsShareOneList(t *testing.T) {
	o := Options{Rules: []Rule{{File: listFile(t, "192.0.2.1\n")}}, DefaultAllow: true}
	first, files, _ := load(t, o)
	same, _ := New(files, first.log, o)
	o.DefaultAllow = false
	other, _ := New(files, first.log, o)
	if same != first || other == first {
		t.Errorf("same options share: %v; other options share: %v", same == first, other == first)
	}
}

func TestReplacementsUnderLookupsGiveNoWrongVerdict(t *testing.T) {
	t.Parallel()
	a, b := listFile(t, "192.0.2.1\n::1:1\n"), listFile(t, "::1:2\n")
	l, files, _ := load(t, Options{Rules: []Rule{{File: a}, {File: b}}, DefaultAllow: true, Watch: source.Watch{Interval: time.Second}})
	denied, allowed := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	var done atomic.Bool
	var readers sync.WaitGroup
	readers.Go(func() {
		for !done.Load() && !t.Failed() {
			if l.Allows(denied) || !l.Allows(allowed) {
				t.Error("wrong verdict")
			}
		}
	})
	defer readers.Wait()
	defer done.Store(true)

	now := time.Now()
	interval := func() {
		for range 2 {
			now = now.Add(time.Second / 2)
			files.Poll(now)
		}
	}
	for i, bad := range []string{"", "<html>", "192.0.2.2\n192.0.", `["192.0.2.2",`, "Bad Gateway"} {
		// The denied address moves between the files within one poll.
		a, b = b, a
		fresh := netip.MustParseAddr(fmt.Sprint("198.51.100.", i))
		write(t, a, "192.0.2.1\n"+fresh.String())
		write(t, b, "::1:1\n")
		interval()
		if got := l.Explain(fresh); l.Allows(fresh) || got.File != a || got.Line != 2 {
			t.Fatalf("round %d: the replacement is not serving: %+v", i, got)
		}
		write(t, a, bad)
		interval()
	}
}

func TestEmptiedListTakesEffectWithOneWarning(t *testing.T) {
	path := listFile(t, "192.0.2.1\n")
	l, files, logged := load(t, Options{Rules: []Rule{{File: path}}, DefaultAllow: true, Watch: source.Watch{Interval: time.Second}})
	write(t, path, "# nothing today\n")
	start := time.Now()
	for i, want := range []bool{false, false, false, true, true} {
		files.Poll(start.Add(time.Duration(i) * time.Second / 2))
		if l.Allows(netip.MustParseAddr("192.0.2.1")) != want {
			t.Fatalf("poll %d: want allowed %v", i, want)
		}
	}
	if got := logged.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "stayed empty") {
		t.Errorf("logged %q", got)
	}
}

func TestRealIpsum(t *testing.T) {
	t.Parallel()
	dir := os.Getenv("GUARD_DATA")
	if dir == "" {
		t.Skip("GUARD_DATA is not set")
	}
	path := filepath.Join(dir, "ipsum.txt")
	l, files, logged := load(t, Options{Rules: []Rule{{File: path}}, DefaultAllow: true})
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	listed := map[netip.Addr]bool{}
	for line := range strings.Lines(string(text)) {
		if line[0] != '#' {
			listed[netip.MustParseAddr(strings.Fields(line)[0])] = true
		}
	}
	for addr := range listed {
		if l.Allows(addr) || l.Allows(addr.Next()) == listed[addr.Next()] || l.Allows(addr.Prev()) == listed[addr.Prev()] {
			t.Fatalf("wrong verdict at or beside %s", addr)
		}
	}
	if got := files.Status(time.Now())[0].Entries; got != len(listed) || logged.Len() > 0 {
		t.Errorf("%d entries, want %d; logged %q", got, len(listed), logged)
	}
}
