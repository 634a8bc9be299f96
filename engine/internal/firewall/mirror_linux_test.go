package firewall

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/internal/netnstest"
)

// bench is a mirror whose steps the test takes, with a limiter for each of some prefixes.
type bench struct {
	*Mirror
	t       testing.TB
	rules   *bans.Rules
	modes   map[string]api.Mode
	proxies []netip.Prefix
	// ahead is how far the steps' clock is moved on.
	ahead time.Duration
}

var limiters = map[string]key.Prefixes{"trap": {V4: 32, V6: 128}, "scan": {V4: 32, V6: 128}, "wide": {V4: 28, V6: 124}}

func newBench(t testing.TB) *bench {
	netnstest.Run(t, "nft", "list", "ruleset")
	b := &bench{Mirror: NewMirror(slog.New(slog.DiscardHandler)), t: t, modes: map[string]api.Mode{}, rules: &bans.Rules{Host: new(bans.Host), Keeper: bans.NewKeeper()}}
	for name, prefixes := range limiters {
		b.modes[name] = api.ModeEnforce
		b.rules.Add(&bans.Rule{Policy: name, Everywhere: true, Keys: &key.Spec{Prefixes: prefixes}, Mode: func() api.Mode { return b.modes[name] }})
	}
	b.source.Store(&Source{
		Sockets: []Socket{{FirstPort: 443, LastPort: 443}}, Rules: b.rules, Control: control.New(control.Host{}, control.NewShared()),
		Proxies: func() []netip.Prefix { return slices.Clone(b.proxies) },
	})
	return b
}

func (b *bench) ban(policy string, client netip.Addr, doubtful bool) bans.Ban {
	k := limiters[policy].OfAddress(client)
	scope := bans.Scope{Policy: policy, Bits: uint8(limiters[policy].For(client)), Everywhere: true, Doubtful: doubtful}
	ban, _ := b.rules.Table().Impose(clock.Now(), bans.Ban{Scope: scope, Key: k, Bucket: k, Client: client}, bans.Terms{Durations: []time.Duration{time.Hour}}, 0)
	return ban
}

func (b *bench) settle(after time.Duration) {
	b.t.Helper()
	b.ahead += after
	for first := true; first || b.unwritten != nil; first = false {
		if err := b.step(clock.Now() + int64(b.ahead)); err != nil {
			b.t.Fatal(err)
		}
	}
}

// held reads the sets back from the kernel.
func (b *bench) held() (all []netip.Prefix) {
	for name, set := range b.kernel.sets {
		elements, err := b.kernel.conn.GetSetElements(set)
		if err != nil {
			b.t.Fatal(err)
		}
		for _, e := range elements {
			address, _ := netip.AddrFromSlice(e.Key)
			if all = append(all, netip.PrefixFrom(address, int(name.bits))); e.Timeout <= 0 || e.Timeout > time.Hour+time.Second {
				b.t.Errorf("%s runs out in %s", address, e.Timeout)
			}
		}
	}
	return all
}

func TestTheKernelAgreesWithAModel(t *testing.T) {
	if !netnstest.Enter(t) {
		return
	}
	b, random := newBench(t), rand.New(rand.NewPCG(5, 6))
	var clients []netip.Addr
	for _, first := range []string{"203.0.113.0", "10.0.0.0", "2001:db8::", "255.255.255.224"} {
		for client, n := netip.MustParseAddr(first), 0; n < 32; client, n = client.Next(), n+1 {
			clients = append(clients, client)
		}
	}
	model := map[string]bans.Ban{}
	for step := range 400 {
		client, policy := clients[random.IntN(len(clients))], []string{"trap", "trap", "scan", "wide"}[random.IntN(4)]
		switch action := random.IntN(20); {
		case action < 11:
			ban := b.ban(policy, client, action == 0)
			model[fmt.Sprint(ban.Scope, ban.Key)] = ban
		case action < 16:
			for id, ban := range model {
				if ban.Network().Contains(client) && b.rules.Table().Lift(clock.Now(), ban) {
					delete(model, id)
				}
			}
		case action < 18:
			proxy, _ := client.Prefix(client.BitLen() - random.IntN(6))
			b.proxies = append(b.proxies, proxy)[max(0, len(b.proxies)-4):]
		case action < 19:
			b.modes[policy] = []api.Mode{api.ModeEnforce, api.ModeEnforce, api.ModeLogOnly, api.ModeOff}[random.IntN(4)]
		default:
			b.discard()
		}
		if random.IntN(3) > 0 {
			continue
		}
		b.settle(0)
		held := b.held()
		for _, client := range clients {
			contains := func(network netip.Prefix) bool { return network.Contains(client) }
			var want bool
			for _, ban := range model {
				want = want || contains(ban.Network()) && !ban.Doubtful && b.modes[ban.Policy] == api.ModeEnforce
			}
			want = want && !ipacl.IsPrivate(client) && !slices.ContainsFunc(b.proxies, contains)
			if got := slices.ContainsFunc(held, contains); got != want {
				t.Fatalf("after step %d the kernel has %s: %v, want %v", step, client, got, want)
			}
		}
	}
}

func TestATableThatWasMeddledWithIsWrittenAgain(t *testing.T) {
	if !netnstest.Enter(t) {
		return
	}
	b := newBench(t)
	lifted := b.ban("trap", netip.MustParseAddr("203.0.113.1"), false)
	b.ban("trap", netip.MustParseAddr("203.0.113.2"), false)
	b.settle(0)
	saved := filepath.Join(t.TempDir(), "nftables.conf")
	if err := os.WriteFile(saved, []byte("flush ruleset\n"+netnstest.Run(t, "nft", "list", "ruleset")), 0o600); err != nil {
		t.Fatal(err)
	}
	b.rules.Table().Lift(clock.Now(), lifted)
	b.settle(renewEvery)
	for _, c := range []struct {
		command string
		within  time.Duration
	}{{"-f " + saved, renewEvery}, {"flush ruleset", checkEvery}, {"flush table inet caddy_guard", checkEvery}, {"flush chain inet caddy_guard input", checkEvery}} {
		netnstest.Run(t, "nft", strings.Fields(c.command)...)
		b.settle(c.within)
		if rules := netnstest.Run(t, "nft", "list", "ruleset"); fmt.Sprint(b.held()) != "[203.0.113.2/32]" || !strings.Contains(rules, "tcp dport 443 jump bans") {
			t.Fatalf("after nft %s, there is:\n%s", c.command, rules)
		}
	}
	// This is what a crash leaves after a minute.
	if rules := netnstest.Run(t, "nft", "list", "table", "inet", "caddy_guard"); !strings.Contains(rules, "tcp timeout 1m") || !strings.Contains(rules, "l4proto != @running return") {
		t.Errorf("the table has no lease:\n%s", rules)
	} else if !strings.Contains(rules, "gc-interval 1m") {
		t.Errorf("the kernel sweeps the sets each second:\n%s", rules)
	}
}

// BenchmarkFillingTheKernel fills an empty table with a million bans, and then times one change of each kind.
func BenchmarkFillingTheKernel(t *testing.B) {
	if !netnstest.Enter(t) {
		return
	}
	b := newBench(t)
	var last bans.Ban
	for n := range uint32(1_000_000) {
		n *= 2654435761
		last = b.ban("trap", netip.AddrFrom4([4]byte{byte(12 + n>>26), byte(n >> 16), byte(n >> 8), byte(n)}), false)
	}
	timed := func(unit string, change func()) {
		began := time.Now()
		change()
		b.settle(0)
		t.ReportMetric(time.Since(began).Seconds(), unit)
	}
	timed("s/fill", func() {})
	timed("s/lifting", func() { b.rules.Table().Lift(clock.Now(), last) })
	timed("s/exemption", func() { b.proxies = []netip.Prefix{netip.MustParsePrefix("12.0.0.0/16")} })
	timed("s/mode", func() { b.modes["trap"] = api.ModeOff })
}
