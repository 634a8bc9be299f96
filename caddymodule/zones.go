package caddymodule

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

// zoneReportsPerSecond caps the log lines and events of one handler's refusals.
const zoneReportsPerSecond = 100

// mostJitter keeps the longest wait, with its jitter, within a [time.Duration].
const mostJitter = 1000

func validJitter(fraction float64) bool { return 0 <= fraction && fraction <= mostJitter }

// Zones is the config of mholt/caddy-ratelimit, so that its users' configs load.
type Zones struct {
	// The zones by name. Zones with one name share their counts.
	RateLimits map[string]*Zone `json:"rate_limits,omitempty"`
	// Adds up to this fraction of the wait to Retry-After.
	Jitter float64 `json:"jitter,omitempty"`
	// Adds the hashed key to the log line of a refusal.
	LogKey bool `json:"log_key,omitempty"`
	// Leaves these zones out of the caddy_rate_limit_* metrics.
	DisableMetrics bool `json:"disable_metrics,omitempty"`
	// Keeps the counts in the guard app's store named "default". Without that
	// store each node limits by itself, with a warning.
	Distributed *Distributed `json:"distributed,omitempty"`
	// Accepted and unused: idle keys are reclaimed continuously.
	SweepInterval caddy.Duration `json:"sweep_interval,omitempty"`
	// Accepted and unused: counts are shared through the store.
	Storage json.RawMessage `json:"storage,omitempty"`

	zoneGate *engine.Gate
	// inSubrouteWithErrors is set if a subroute's error routes may shape a refusal.
	inSubrouteWithErrors bool
	ctx                  caddy.Context
	logger               *zap.Logger
	events               *eventQueue
	reports              throttle.Throttle
}

// Zone allows at most MaxEvents requests for each key in any Window.
type Zone struct {
	// The requests that the zone applies to; any one set must match.
	MatcherSetsRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`
	// A text with placeholders. Each value has its own count.
	Key       string         `json:"key,omitempty"`
	MaxEvents int64          `json:"max_events,omitempty"`
	Window    caddy.Duration `json:"window,omitempty"`
	// For a key that is an address, the leading bits that count. The default
	// is all of them.
	IPv4Prefix int `json:"ipv4_prefix,omitempty"`
	IPv6Prefix int `json:"ipv6_prefix,omitempty"`

	matcherSets caddyhttp.MatcherSets
	key         keyText
	warnings    *zoneWarnings
}

// Distributed turns on shared counting. Its intervals are accepted and unused:
// every decision is made in the store.
type Distributed struct {
	WriteInterval caddy.Duration `json:"write_interval,omitempty"`
	ReadInterval  caddy.Duration `json:"read_interval,omitempty"`
	PurgeAge      caddy.Duration `json:"purge_age,omitempty"`
}

func (z *Zones) written() bool {
	return z.RateLimits != nil || z.Jitter != 0 || z.LogKey || z.DisableMetrics || z.Distributed != nil ||
		z.SweepInterval != 0 || z.Storage != nil
}

func (z *Zones) provisionZones(ctx caddy.Context, origin engine.Origin) error {
	app, err := LoadApp(ctx)
	if err != nil {
		return err
	}
	if err := app.prepareHost(ctx); err != nil {
		return err
	}
	app.widenRoute(ctx, origin)
	z.ctx, z.logger, z.events = ctx, ctx.Logger(), app.events
	z.inSubrouteWithErrors = len(host.SubroutesWithErrors(ctx)) > 0
	if len(z.RateLimits) == 0 {
		return origin.Wrap("rate_limit", errors.New("there is no zone: add `zone <name> { key ...; events ...; window ... }`"))
	}
	if !validJitter(z.Jitter) {
		return origin.Wrap("rate_limit", fmt.Errorf("jitter is outside the limits of 0 to %d: write a fraction such as 0.2", mostJitter))
	}
	if z.Storage != nil {
		z.logger.Warn("storage is not used: with `distributed`, zones count in the store named default")
	}
	var zones []engine.Zone
	for _, name := range slices.Sorted(maps.Keys(z.RateLimits)) {
		zone := z.RateLimits[name]
		subject := fmt.Sprintf("zone %q", name)
		if err := zone.provision(ctx); err != nil {
			return origin.Wrap(subject, err)
		}
		app.checkKeyHeaders(host.Server(ctx), subject, origin, zone.key.placeholders)
		zone.warnings = &zoneWarnings{warn: func(problem error) { app.logger.Warn(origin.Wrap(subject, problem).Error()) }}
		zones = append(zones, engine.Zone{
			Name: name, MaxEvents: zone.MaxEvents, Window: time.Duration(zone.Window), Distributed: z.Distributed != nil, Key: zone.Key,
		})
	}
	if z.zoneGate, err = app.engine.AttachZones(zones, !z.DisableMetrics, origin); err != nil {
		return err
	}
	return nil
}

func (zone *Zone) provision(ctx caddy.Context) error {
	switch {
	case zone == nil:
		return errors.New("it is null: give it key, max_events and window")
	case zone.IPv4Prefix < 0 || zone.IPv4Prefix > 32:
		return errors.New("ipv4_prefix is outside the limits: use 0 to 32")
	case zone.IPv6Prefix < 0 || zone.IPv6Prefix > 128:
		return errors.New("ipv6_prefix is outside the limits: use 0 to 128")
	}
	zone.key = parseKeyText(zone.Key)
	if len(zone.MatcherSetsRaw) == 0 {
		return nil
	}
	loaded, err := ctx.LoadModule(zone, "MatcherSetsRaw")
	if err != nil {
		return err
	}
	err = zone.matcherSets.FromInterface(loaded)
	pathmatch.WidenPaths(zone.matcherSets)
	pathmatch.WidenHosts(ctx, zone.matcherSets)
	return err
}

func (z *Zones) serveZones(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	describe.DropForgedMarks(r)
	keys := zoneAttributes{}
	for name, zone := range z.RateLimits {
		matches, err := zone.matcherSets.AnyMatchWithError(r)
		if err != nil {
			return respond.SendIfMatcherRefused(w, r, err)
		}
		if matches {
			value, err := zone.keyOf(r)
			keys[name] = zoneKey{value, err}
		} else {
			zone.warnings.checkRewrite(r, zone.matcherSets)
		}
	}
	if len(keys) == 0 {
		return next.ServeHTTP(w, r)
	}
	if isTooEarly(r, z.zoneGate) {
		return respond.TooEarly.Send(w, r)
	}

	event := requestEvent(r)
	event.Attributes = keys
	var buffer [engine.UsualDecisions]engine.Decision
	decisions, _ := z.zoneGate.Decide(&event, buffer[:]) // zones hold nothing
	refusal := decisions.Refusal()
	if refusal == nil {
		describe.Served(r, decisions)
		return next.ServeHTTP(w, r)
	}
	if !refusal.Reason.IsLimit() {
		return new(respond.To(r, refusal)).Send(w, r)
	}
	refusal.Wait += time.Duration(rand.Float64() * z.Jitter * float64(refusal.Wait))
	host.Replacer(r).Set("http.rate_limit.exceeded.name", refusal.Policy.Name())
	z.report(r, refusal, event.Time)
	a := respond.To(r, refusal)
	a.AsZone(z.inSubrouteWithErrors)
	return a.Send(w, r)
}

// report logs a refusal and emits its event, with caddy-ratelimit's fields.
func (z *Zones) report(r *http.Request, refusal *engine.Decision, now int64) {
	omitted, ok := z.reports.Admit(now, zoneReportsPerSecond)
	if !ok {
		return
	}
	name, remote := refusal.Policy.Name(), hostWithoutPort(r.RemoteAddr)
	fields := []zap.Field{zap.String("zone", name), zap.Duration("wait", refusal.Wait), zap.String("remote_ip", remote)}
	if z.LogKey {
		fields = append(fields, zap.String("key", refusal.Key()))
	}
	if omitted > 0 {
		fields = append(fields, zap.Uint64("omitted", omitted))
	}
	z.logger.Info("rate limit exceeded", fields...)
	z.events.emit(z.ctx, "rate_limit_exceeded", map[string]any{"zone": name, "wait": refusal.Wait, "remote_ip": remote})
}
