package bans

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
)

const (
	saveEvery  = time.Second
	shareEvery = 250 * time.Millisecond
	// fullFor is how long a table is reported as full after it dropped a running ban.
	fullFor = time.Minute
)

// Places are where one config keeps its bans. Storage and Fleet may be nil.
type Places struct {
	Log     *slog.Logger
	Storage *durable.Storage
	Fleet   Log
	// Lifted hears of each ban that another node has lifted.
	Lifted func(Ban)
}

// The things that can be wrong, in the order in which they are reported.
const (
	problemFull = iota
	problemSharing
	problemLog
	problemCount
)

// Keeper is a table and the state of its copies. It outlives a config, and two
// configs may run it at once during a reload.
type Keeper struct {
	*Table

	saved *durable.Log[record]
	// sharing is held for a whole round with the fleet.
	sharing chan struct{}
	sharer  sharer

	mu       sync.Mutex
	problems [problemCount]string
}

// NewKeeper touches neither storage nor a store.
func NewKeeper() *Keeper {
	t := NewTable()
	return &Keeper{Table: t, saved: durable.NewLog("guard/bans", format, saver{t}), sharing: make(chan struct{}, 1), sharer: sharer{table: t}}
}

// Restore reads the saved bans, once in a process, and writes nothing. If the
// storage is slow it returns early, and the bans come into force as they are read.
func (k *Keeper) Restore(p Places) {
	if p.Storage != nil {
		k.follow(clock.Now(), time.Now())
		k.saved.Restore(&durable.Place{Storage: p.Storage, Log: p.Log})
	}
}

// Run saves, shares and sweeps until ctx ends, and then saves and shares once more.
func (k *Keeper) Run(ctx context.Context, p Places) {
	var running sync.WaitGroup
	defer running.Wait()
	if p.Storage != nil {
		running.Go(func() {
			k.saved.MoveTo(&durable.Place{Storage: p.Storage, Log: p.Log})
			repeat(ctx, saveEvery, func() { k.saved.Tend(ctx) })
			k.saved.Flush(true)
		})
	}
	running.Go(func() { k.keepSharing(ctx, p) })
	var fullUntil time.Time
	displaced := k.Displaced()
	repeat(ctx, time.Second, func() {
		k.follow(clock.Now(), time.Now())
		k.sweep(clock.Now())
		if latest := k.Displaced(); latest != displaced {
			displaced, fullUntil = latest, time.Now().Add(fullFor)
			k.report(p.Log, problemFull, fmt.Sprintf("the table of bans is full, so %s, which has the largest share, drops some of its own early: "+
				"let it ban by client_ip, ban wider networks with ipv4_prefix and ipv6_prefix, or ban for less long", *k.crowded.Load()))
		} else if time.Now().After(fullUntil) {
			k.report(p.Log, problemFull, "")
		}
	})
}

func (k *Keeper) keepSharing(ctx context.Context, p Places) {
	repeat(ctx, shareEvery, func() { inTurn(ctx, k.sharing, func() { k.share(ctx, p) }) })
	if p.Fleet != nil {
		last, cancel := context.WithTimeout(context.Background(), shareEvery)
		defer cancel()
		// What fails here is saved, and is sent by the next config or process.
		inTurn(last, k.sharing, func() { _ = k.sharer.sendBacklog(last, p.Fleet) })
	}
}

func (k *Keeper) share(ctx context.Context, p Places) {
	var failure, damage string
	var err error
	if p.Fleet == nil {
		k.sharer.leave()
	} else if err = k.sharer.exchange(ctx, p.Fleet, clock.Now(), p.Lifted); ctx.Err() != nil {
		return
	}
	// A store reports its own outages. They matter here only if something waits.
	if err != nil && !k.unshared.isEmpty() {
		failure = fmt.Sprintf("some bans hold on this node alone until the store named default takes them: %v", err)
	} else if errors.Is(err, redisstore.ErrLogRefused) {
		failure = fmt.Sprintf("bans are not shared through the store named default: %v", err)
	}
	if k.sharer.unreadable != nil {
		damage = fmt.Sprintf("some bans in the store named default do not hold here; a batch cannot be read, as %v: "+
			"upgrade this node, or delete the key that ends in log:{bans}", k.sharer.unreadable)
	}
	k.report(p.Log, problemSharing, failure)
	k.report(p.Log, problemLog, damage)
}

// report logs a problem when it begins and when it ends. Its cause may vary meanwhile.
func (k *Keeper) report(log *slog.Logger, kind int, problem string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if earlier := k.problems[kind]; earlier == "" && problem != "" {
		log.Warn("the table of bans has a problem", "problem", problem)
	} else if earlier != "" && problem == "" {
		log.Info("a problem of the table of bans is over", "problem", earlier)
	}
	k.problems[kind] = problem
}

// Problems says what keeps bans from being held, saved or shared, and whether
// lack of room is among the causes.
func (k *Keeper) Problems() (problems []string, full bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, problem := range slices.Insert(slices.Clone(k.problems[:]), problemFull+1, k.Unsaved()) {
		if problem != "" {
			problems = append(problems, problem)
		}
	}
	return problems, k.problems[problemFull] != ""
}

// Unsaved says why a restart would lose bans, or is empty.
func (k *Keeper) Unsaved() string { return k.saved.Problem() }

// repeat does the work now and at each interval, until ctx ends.
func repeat(ctx context.Context, every time.Duration, work func()) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for ctx.Err() == nil {
		work()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// inTurn does the work once nobody else holds the turn, unless ctx ends first.
func inTurn(ctx context.Context, turn chan struct{}, work func()) {
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
		work()
	case <-ctx.Done():
	}
}
