package engine

import (
	"io"
	"net/netip"
	"reflect"
	"runtime"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// lastingPool shares state between engines, and closes none.
type lastingPool map[string]io.Closer

func (p lastingPool) Acquire(key string, create func() (io.Closer, error)) (value io.Closer, err error) {
	if p[key] == nil {
		p[key], err = create()
	}
	return p[key], err
}

func (lastingPool) Release(string) {}

// reloader loads one config after another, as Caddy does.
type reloader struct {
	t       *testing.T
	pool    lastingPool
	running *Engine
	// ban, if set, makes every limiter ban everywhere.
	ban Duration
	// shedding is the gate of the running config's load_shed.
	shedding *Gate
}

func newReloader(t *testing.T) *reloader {
	r := &reloader{t: t, pool: lastingPool{}}
	t.Cleanup(func() { r.running.Close() })
	return r
}

// load defines limiters of so many events an hour, and returns a gate for those named.
func (r *reloader) load(line int, limits map[string]int64, names ...string) *Gate {
	config := Config{RateLimiters: map[string]RateLimit{}}
	for name, events := range limits {
		config.RateLimiters[name] = RateLimit{
			Common: Common{Origin: Origin{Line: line}}, Rate: Rate{Events: events, Window: time.Hour}, Keys: KeyList{"client_ip"},
			Ban: r.ban, BanEverywhere: r.ban != 0,
		}
	}
	e, err := New(config, Host{Pool: r.pool})
	if err != nil {
		r.t.Fatal(err)
	}
	attached, err := e.Attach(RateLimitDirective{Attachment: Attachment{Policies: names}}, Placement{})
	if err != nil {
		r.t.Fatal(err)
	}
	shedding, err := e.Attach(LoadShedDirective{}, Placement{})
	if err != nil {
		r.t.Fatal(err)
	}
	r.shedding = shedding.Gate
	if e.Start(); r.running != nil {
		r.running.Close()
	}
	r.running = e
	return attached.Gate
}

func admits(g *Gate) bool {
	decisions, _ := g.Decide(&Event{Client: netip.MustParseAddr("192.0.2.1"), Time: Now()}, nil)
	return decisions.Refusal() == nil
}

func TestAnOldGateKeepsOnlyThePoliciesThatChanged(t *testing.T) {
	t.Run("without bans", func(t *testing.T) { wantOnlyChangedPoliciesKept(t, 0) })
	t.Run("with bans", func(t *testing.T) { wantOnlyChangedPoliciesKept(t, Duration(time.Hour)) })
}

func wantOnlyChangedPoliciesKept(t *testing.T, ban Duration) {
	r := newReloader(t)
	r.ban = ban
	old := r.load(1, map[string]int64{"same": 9, "changed": 1, "elsewhere": 9}, "same", "changed")
	policies := map[string]weak.Pointer[Policy]{}
	for generation := range 3 {
		for _, p := range r.running.Policies() {
			if generation == 0 || p.Name() == "same" {
				policies[p.Name()+string(rune('0'+generation))] = weak.Make(p)
			}
		}
		r.load(2+generation, map[string]int64{"same": 9, "changed": 5}, "same")
	}
	runtime.GC()
	for name, p := range policies {
		if kept := p.Value() != nil; kept != (name == "changed0") {
			t.Errorf("%s is kept: %t", name, kept)
		}
	}
	if first, second := admits(old), admits(old); !first || second {
		t.Errorf("the old gate admitted %t, %t; want its own limit of 1", first, second)
	}
}

func TestAClosedEngineKeepsEnforcingBans(t *testing.T) {
	r := newReloader(t)
	r.ban = Duration(time.Hour)
	gone := r.load(1, map[string]int64{"gone": 1}, "gone")
	closed, ev := r.running, &Event{Client: netip.MustParseAddr("192.0.2.1"), Time: Now()}
	var running *Gate
	for range 2 {
		running = r.load(1, map[string]int64{"new": 1}, "new")
	}
	if !admits(gone) || admits(gone) {
		t.Fatal("the limiter that went has lost its limit of 1")
	}
	if decisions, _ := gone.Decide(ev, nil); decisions[0].Reason != verdict.ReasonBanned {
		t.Errorf("the limiter that went answers %s, and not with its ban", decisions[0].Reason)
	}
	if !admits(running) || admits(running) {
		t.Fatal("the running limiter has lost its limit of 1")
	}
	if d, banned := closed.Banned(ev); !banned || d.Policy.Name() != "new" {
		t.Errorf("the old config's servers do not see the running one's ban: %+v", d)
	}
}

func TestGatesJudgeThroughoutAHandover(t *testing.T) {
	r, limits := newReloader(t), map[string]int64{"site": 100}
	old, admitted := r.load(1, limits, "site"), 0
	var judging sync.WaitGroup
	judging.Go(func() {
		for range 5000 {
			if admits(old) {
				admitted++
			}
		}
	})
	for range 20 {
		r.load(1, limits, "site")
	}
	if judging.Wait(); admitted != 100 {
		t.Errorf("admitted %d, want 100", admitted)
	}
}

// A method that did not start from Gate.current would find no engine or policy.
func TestEveryMethodOfAGateAnswersAlikeAfterAHandover(t *testing.T) {
	r, limits := newReloader(t), map[string]int64{"site": 100}
	limiting, shedding := r.load(1, limits, "site"), r.shedding
	runningLimiter := r.load(1, limits, "site")
	for i := range reflect.TypeFor[*Gate]().NumMethod() {
		method, old, running := reflect.TypeFor[*Gate]().Method(i), reflect.ValueOf(limiting), reflect.ValueOf(runningLimiter)
		if method.Name == "Admit" || method.Name == "RefuseUpload" || method.Name == "IsAlarmed" {
			old, running = reflect.ValueOf(shedding), reflect.ValueOf(r.shedding)
		}
		var args []reflect.Value
		for j := 1; j < method.Type.NumIn(); j++ {
			switch in := method.Type.In(j); {
			case in == reflect.TypeFor[error]():
				args = append(args, reflect.ValueOf(io.EOF))
			case in.Kind() == reflect.Pointer:
				args = append(args, reflect.New(in.Elem()))
			default:
				args = append(args, reflect.Zero(in))
			}
		}
		got, want := old.Method(i).Call(args), running.Method(i).Call(args)
		for j := range got {
			// A gate holds a function, so two are compared by their policies.
			if gate, ok := got[j].Interface().(*Gate); ok {
				got[j], want[j] = reflect.ValueOf(gate.Policies()), reflect.ValueOf(want[j].Interface().(*Gate).Policies())
			}
			if !reflect.DeepEqual(got[j].Interface(), want[j].Interface()) {
				t.Errorf("%s: got %v, want %v", method.Name, got[j], want[j])
			}
		}
	}
}
