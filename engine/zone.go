package engine

import (
	"fmt"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// Zone is a limit as mholt/caddy-ratelimit writes it: an exact log whose key,
// and whether it applies at all, the transport gives as [AttributeZoneKey].
// Zones with one name are one policy.
type Zone struct {
	Name      string
	MaxEvents int64
	Window    time.Duration
	// Distributed keeps the counts in the store named "default", if there is one.
	Distributed bool
	// Key is the text of its key. Zones with one name may differ in it.
	Key string
}

// zoneConfig is a Zone as the definition of a policy.
type zoneConfig struct {
	Common
	zone Zone
}

func (zoneConfig) kind() Kind { return KindRateLimit }

func (c zoneConfig) Check() error {
	if c.zone.Window == 0 {
		return optionError("window", "it is missing: add a line such as `window 1m`")
	}
	return firstError(
		between("window", Duration(c.zone.Window), Duration(time.Millisecond), Duration(setting.MaxWindow)),
		between("events", c.zone.MaxEvents, 0, limit.MaxEvents),
	)
}

func (c zoneConfig) build(e *Engine, p *Policy) error {
	// The limit is no part of the identity: a changed one applies to the events made.
	rule := limiter.Rule{
		IsZone: true, Keys: key.ForZone(p.Name(), c.zone.Key), Rates: limiter.Rates{Written: "sliding_log"},
		Algorithm: limit.SlidingLog, StoredAs: "sliding_log", Limits: "zone",
		MaxKeys: limiter.DefaultMaxKeys, WhenFull: limit.Evict, OnStoreError: limit.FailLocal,
	}
	if c.zone.Distributed && e.stores[defaultStore] != nil {
		rule.StoreName = defaultStore
	} else if c.zone.Distributed {
		p.warn("distributed counts in the store named default, and there is none, so this zone limits on this node alone: " +
			"add `store default redis redis://<host>:6379` to the guard global option")
	}
	p.configured.Quota = limit.Quota{Events: c.zone.MaxEvents, Window: c.zone.Window}
	return e.openLimiter(p, rule)
}

func (p *Policy) isZone() bool {
	_, ok := p.config.(zoneConfig)
	return ok
}

// AttachZones returns the gate that charges an HTTP route's zones together.
// With metered they are listed in [Metrics.Zones].
func (e *Engine) AttachZones(zones []Zone, metered bool, origin Origin) (*Gate, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	gate := &Gate{engine: e, kind: KindRateLimit}
	for _, zone := range zones {
		p, defined := e.policies[zone.Name]
		if defined && p.isZone() {
			other := p.config.(zoneConfig)
			other.zone.Key = zone.Key
			if other.zone != zone {
				return nil, origin.Wrap(fmt.Sprintf("zone %q", zone.Name), fmt.Errorf(
					"zones with one name share their counts, but another%s has different events, window or distributed: make them equal, or rename one",
					other.Origin.At()))
			}
		} else {
			var err error
			if p, err = e.define(zone.Name, zoneConfig{Common{Origin: origin}, zone}); err != nil {
				return nil, err
			}
			p.owners = []string{"zones"}
		}
		p.meteredZone = p.meteredZone || metered
		gate.add(p)
	}
	return gate, nil
}
