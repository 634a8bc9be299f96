package control

import (
	"cmp"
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
	usualFleetPatience = 100 * time.Millisecond
	commitPoll         = 5 * time.Millisecond
)

// replica is a copy of the overrides, and the pace at which it is read.
type replica struct {
	ledger.Replica
	place ledger.Place
	every time.Duration
	// startPatience is how long a starting process waits for it.
	startPatience time.Duration
}

func (c *Control) replicas() (all []replica) {
	if c.host.Storage != nil {
		all = append(all, replica{c.host.Storage.Document("guard/overrides.json"), ledger.Storage, 2 * time.Second, 5 * time.Second})
	}
	if fleet := c.host.Stores[FleetStore]; fleet != nil {
		all = append(all, replica{fleetReplica{fleet}, ledger.Fleet, 500 * time.Millisecond, cmp.Or(c.host.FleetTimeout, usualFleetPatience)})
	}
	return all
}

// Restore puts the overrides and the saved bans in force before the first decision.
// Loading is too early for that, since it must touch nothing, and Run too late, since
// Caddy may serve first. After one call it is an atomic load.
func (c *Control) Restore() { c.restored.Do(c.restore) }

func (c *Control) restore() {
	shared := c.shared
	// A reload finds the ledger loaded, and so waits for nothing.
	shared.loaded.Do(func() {
		if c.host.Storage == nil {
			return
		}
		for _, r := range c.replicas() {
			ctx, cancel := context.WithTimeout(context.Background(), r.startPatience)
			shared.ledger.Load(ctx, r.place, r, time.Now())
			cancel()
		}
	})
	c.host.Bans().Restore()
	c.apply(time.Now())
}

// AwaitCommit reports whether the config became the running one before ctx ended.
// A load can still fail after Start, and must then have written nothing.
func (c *Control) AwaitCommit(ctx context.Context) bool {
	for c.host.Committed != nil && !c.host.Committed() {
		if !pause(ctx, commitPoll, nil) {
			return c.host.Committed() // it may have run for less than one pause
		}
	}
	return true
}

// Run applies, expires, saves and shares overrides until ctx ends.
func (c *Control) Run(ctx context.Context) {
	if !c.AwaitCommit(ctx) {
		return
	}
	if c.host.Stores[FleetStore] == nil {
		c.shared.ledger.Forget(ledger.Fleet)
	}
	var running sync.WaitGroup
	defer running.Wait()
	for _, r := range c.replicas() {
		running.Go(func() { c.keepInStep(ctx, r) })
	}
	for {
		_, snapshot := c.apply(time.Now())
		c.repeatResets()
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
func (c *Control) keepInStep(ctx context.Context, r replica) {
	shared := c.shared
	for {
		changed := shared.ledger.Snapshot(time.Now()).Changed
		attempt, cancel := context.WithTimeout(ctx, syncPatience)
		shared.ledger.Sync(attempt, r.place, r, time.Now())
		cancel()
		shared.journal.noteProblems(c.host.Log, shared.ledger.Problems())
		if !pause(ctx, r.every, changed) {
			return
		}
	}
}

// sync puts the ledger in force, and exchanges it with every replica
// that answers soon.
func (c *Control) sync() {
	c.apply(time.Now())
	ctx, cancel := context.WithTimeout(context.Background(), commandPatience)
	defer cancel()
	var exchanges sync.WaitGroup
	for _, r := range c.replicas() {
		exchanges.Go(func() { c.shared.ledger.Sync(ctx, r.place, r, time.Now()) })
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
	return fmt.Sprintf("the store %q (%s)", FleetStore, f.client.Health().Address)
}

func (fleetReplica) Location() string { return "its key that ends in shared:{" + sharedOverrides + "}" }
