package bans

import (
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

func TestNoBanIsLostWhileConfigsOverlap(t *testing.T) {
	k, places := NewKeeper(), Places{Log: slog.New(slog.DiscardHandler), Storage: durable.Open(storagetest.New(storagetest.Plain))}
	k.Restore(places)
	var configs, requests sync.WaitGroup
	old, unload := context.WithCancel(t.Context())
	current, stop := context.WithCancel(t.Context())
	configs.Go(func() { k.Run(old, places) })
	configs.Go(func() { k.Run(current, places) })
	for range 4 {
		requests.Go(func() {
			for n := range 500 {
				k.Impose(clock.Now(), probe(n), terms, 0)
				if k.Find(clock.Now(), probe(n).Key, nil); n == 250 {
					unload()
					k.Count(clock.Now())
				}
			}
		})
	}
	requests.Wait()
	stop()
	configs.Wait()
	unload()

	restarted := NewKeeper()
	restarted.Restore(places)
	for b := range restarted.All() {
		if b.Offence != 1 {
			t.Fatalf("parallel requests made %d offences of one", b.Offence)
		}
	}
	if restarted.Len() != 500 {
		t.Errorf("a restart finds %d of 500 bans", restarted.Len())
	}
}
