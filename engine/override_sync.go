package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/ledger"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
)

const (
	// sharedOverrides names the document in the store.
	sharedOverrides = "overrides"
	// commandPatience is how long a command waits to be saved and shared
	// before it answers that it is pending. It outlasts two of the file
	// storage's one-second waits for its lock.
	commandPatience = 2500 * time.Millisecond
	syncPatience    = 20 * time.Second
	// usualFleetPatience is for a store with no timeout of its own.
	usualFleetPatience = Duration(100 * time.Millisecond)
	commitPoll         = 5 * time.Millisecond
)

// Storage holds the overrides' document for one node, or for several.
type Storage = ledger.Replica

// sharedControl is the part of incident control that outlives a config.
type sharedControl struct {
	ledger *ledger.Ledger
	loaded sync.Once
	// commanding makes a command's checks and its change one step.
	commanding sync.Mutex
	journal    journal
	resets     resetLog
}

func newSharedControl() *sharedControl {
	return &sharedControl{
		ledger:  ledger.New(),
		journal: journal{removalReasons: map[string]string{}},
		resets:  resetLog{done: map[string]bool{}},
	}
}

// control is one config's view of the overrides.
type control struct {
	shared *sharedControl
	// fleetPatience is the timeout of the store named default.
	fleetPatience time.Duration
	restored      sync.Once
	applying      sync.Mutex
	applied       applied
}

// replica is a copy of the overrides, and the pace at which it is read.
type replica struct {
	ledger.Replica
	place ledger.Place
	every time.Duration
	// startPatience is how long a starting process waits for it.
	startPatience time.Duration
}

func (e *Engine) replicas() (all []replica) {
	if e.host.Storage != nil {
		all = append(all, replica{e.host.Storage, ledger.Storage, 2 * time.Second, 5 * time.Second})
	}
	if fleet := e.stores[defaultStore]; fleet != nil {
		all = append(all, replica{fleetReplica{fleet.client}, ledger.Fleet, 500 * time.Millisecond, e.control.fleetPatience})
	}
	return all
}

// restoreOverrides puts the overrides in force before the first decision.
// Loading is too early for that, since it must touch nothing, and Start too
// late, since Caddy may serve first. After one call it is an atomic load.
func (e *Engine) restoreOverrides() { e.control.restored.Do(e.restore) }

func (e *Engine) restore() {
	shared := e.control.shared
	// A reload finds the ledger loaded, and so waits for nothing.
	shared.loaded.Do(func() {
		if e.host.Storage == nil {
			return
		}
		for _, r := range e.replicas() {
			ctx, cancel := context.WithTimeout(context.Background(), r.startPatience)
			shared.ledger.Load(ctx, r.place, r, time.Now())
			cancel()
		}
	})
	e.applyOverrides(time.Now())
}

// followOverrides applies, expires, saves and shares overrides until ctx ends.
func (e *Engine) followOverrides(ctx context.Context) {
	// A load can still fail after Start, and must then have written nothing.
	for e.host.Committed != nil && !e.host.Committed() {
		if !pause(ctx, commitPoll, nil) {
			return
		}
	}
	if e.stores[defaultStore] == nil {
		e.control.shared.ledger.Forget(ledger.Fleet)
	}
	for _, r := range e.replicas() {
		e.running.Go(func() { e.keepInStep(ctx, r) })
	}
	for {
		_, snapshot := e.applyOverrides(time.Now())
		e.repeatResets()
		// Waking each second also catches a wall clock that jumps.
		wait := time.Second
		if !snapshot.NextExpiry.IsZero() {
			wait = min(wait, time.Until(snapshot.NextExpiry))
		}
		if !pause(ctx, wait, snapshot.Changed) {
			return
		}
	}
}

// keepInStep has a goroutine for each replica, so that slow storage cannot
// hold up the fleet.
func (e *Engine) keepInStep(ctx context.Context, r replica) {
	shared := e.control.shared
	for {
		changed := shared.ledger.Snapshot(time.Now()).Changed
		attempt, cancel := context.WithTimeout(ctx, syncPatience)
		shared.ledger.Sync(attempt, r.place, r, time.Now())
		cancel()
		shared.journal.noteProblems(e.host.Log, shared.ledger.Problems())
		if !pause(ctx, r.every, changed) {
			return
		}
	}
}

// syncOverrides puts the ledger in force, and exchanges it with every replica
// that answers soon.
func (e *Engine) syncOverrides() {
	e.applyOverrides(time.Now())
	ctx, cancel := context.WithTimeout(context.Background(), commandPatience)
	defer cancel()
	var exchanges sync.WaitGroup
	for _, r := range e.replicas() {
		exchanges.Go(func() { e.control.shared.ledger.Sync(ctx, r.place, r, time.Now()) })
	}
	exchanges.Wait()
}

// pause waits for the time or the signal, and reports whether to go on.
func pause(ctx context.Context, wait time.Duration, signal <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-signal:
	case <-time.After(wait):
	}
	return ctx.Err() == nil
}

// fleetReplica is the copy of the overrides in the store named default.
type fleetReplica struct{ client *redisstore.Store }

func (f fleetReplica) Read(ctx context.Context, known uint64) ([]byte, uint64, error) {
	return f.client.ReadShared(ctx, sharedOverrides, known)
}

func (f fleetReplica) Swap(ctx context.Context, expect uint64, doc []byte) (bool, error) {
	return f.client.SwapShared(ctx, sharedOverrides, expect, doc)
}

func (f fleetReplica) Name() string {
	return fmt.Sprintf("the store %q (%s)", defaultStore, f.client.Health().Address)
}

func (fleetReplica) Location() string { return "its key that ends in shared:{" + sharedOverrides + "}" }
