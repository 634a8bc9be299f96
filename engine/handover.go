package engine

import (
	"reflect"
	"slices"
	"sync"
	"weak"

	"github.com/caddyguard/caddy-guard/engine/internal/locator"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
)

// Caddy keeps a whole config, every gate included, for as long as one of its
// requests or proxied connections is open. So an engine that closes hands its
// gates over to the running one, and lets go of what they no longer need.

// startedEngines are the engines of a process that have started and not closed,
// oldest first.
type startedEngines struct {
	mu      sync.Mutex
	engines []*Engine
}

// handover is what an engine has to pass on when it closes.
type handover struct {
	// started is nil until the engine starts.
	started *startedEngines
	// gates are those that judge by this engine's policies, taken over or its
	// own. They are weak, so that a gate goes when its config does.
	gates []weak.Pointer[Gate]
	// closed are the engines that enforce this one's bans in place of their own.
	closed []weak.Pointer[Engine]
}

func (e *Engine) joinStarted() {
	started := pool.Zero[startedEngines](e.leases, "engines", "")
	started.mu.Lock()
	defer started.mu.Unlock()
	started.engines, e.handover.started = append(started.engines, e), started
}

// isLast reports that a started engine has no other beside it, which could go on with its work.
func (e *Engine) isLast() bool {
	e.handover.started.mu.Lock()
	defer e.handover.started.mu.Unlock()
	return len(e.handover.started.engines) == 1
}

// handOver does nothing without a running engine: the gates then keep working
// as they are.
func (e *Engine) handOver() {
	started := e.handover.started
	if started == nil {
		return
	}
	started.mu.Lock()
	defer started.mu.Unlock()
	started.engines = slices.DeleteFunc(started.engines, func(other *Engine) bool { return other == e })
	if len(started.engines) == 0 {
		return
	}
	running := started.engines[len(started.engines)-1]
	e.files.Forget()
	e.mu.Lock()
	defer e.mu.Unlock()
	running.mu.Lock()
	defer running.mu.Unlock()
	for _, reference := range e.handover.gates {
		if g := reference.Value(); g != nil && running.takeOver(g) {
			running.handover.gates = append(running.handover.gates, reference)
		}
	}
	for _, reference := range append(e.handover.closed, weak.Make(e)) {
		if closed := reference.Value(); closed != nil {
			closed.bans.current.Store(running.bans.current.Load())
			running.handover.closed = append(running.handover.closed, reference)
		}
	}
	e.handover.gates, e.handover.closed, e.policies, e.locators = nil, nil, map[string]*Policy{}, nil
}

// currentLocators is for commands, which can run while the engine closes.
func (e *Engine) currentLocators() map[string]*locator.Locator {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.locators
}

// takeOver replaces each policy of the gate that is defined alike here, and
// reports whether it replaced any. A policy that has changed or gone keeps
// judging the old config's last events, as its routes keep serving them.
func (e *Engine) takeOver(g *Gate) (took bool) {
	policies := slices.Clone(g.current().policies)
	for i, old := range policies {
		if p := e.policies[old.Name()]; p != nil && definedAlike(old.config, p.config) {
			policies[i], took = p, true
		}
	}
	if took {
		g.serving.Store(g.judgingBy(e, policies))
		g.engine, g.policies = nil, nil
	}
	return took
}

// definedAlike ignores where the definitions were written.
func definedAlike(a, b policyConfig) bool {
	placeless := func(config policyConfig) policyConfig {
		value := reflect.New(reflect.TypeOf(config)).Elem()
		value.Set(reflect.ValueOf(config))
		value.FieldByName("Origin").SetZero()
		return value.Interface().(policyConfig)
	}
	return reflect.DeepEqual(placeless(a), placeless(b))
}
