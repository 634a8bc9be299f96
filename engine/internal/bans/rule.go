package bans

import (
	"log/slog"
	"net/netip"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

// linesPerSecond caps the log lines and the events of one limiter's bans.
const linesPerSecond = 10

// These are what a ban keeps of the event that earned it.
var (
	requestHost = &key.Attribute{Kind: key.AttributeHost}
	serverName  = &key.Attribute{Kind: key.AttributeSNI}
	requestPath = &key.Attribute{Kind: key.AttributePath}
)

// Rule is the option `ban` of one limiter. [Rules.Add] completes it.
type Rule struct {
	Issuer
	Policy     string
	Keys       *key.Spec
	Everywhere bool
	// Mode and Exempts are the limiter's as they are now, overrides included.
	Mode    func() api.Mode
	Exempts func(netip.Addr) bool
	Log     *slog.Logger
	Stats   *Stats

	host *Host
}

// Stats are about the bans that one limiter has made. They outlive a config.
type Stats struct {
	// Made and Shown count the bans in enforce and in log_only.
	Made, Shown atomic.Uint64
	lines       throttle.Throttle
}

// banned is the key that a ban of the client has, and its network's length.
func (r *Rule) banned(client netip.Addr, bucket limit.Key) (k limit.Key, bits uint8) {
	if k = bucket; r.Everywhere {
		k = r.Keys.OfAddress(client)
	}
	if key.IsHashed(k) {
		return k, 0
	}
	return k, uint8(r.Keys.BitsOf(k))
}

// hasLength reports whether the limiter still bans networks of this length.
func (r *Rule) hasLength(bits uint8, client netip.Addr) bool {
	if client.IsValid() {
		return bits == 0 || int(bits) == r.Keys.For(client)
	}
	return bits == 0 || int(bits) == r.Keys.V4 || int(bits) == r.Keys.V6
}

// standsForOthers reports an address that many clients may be behind.
func (r *Rule) standsForOthers(client netip.Addr) bool {
	return !client.IsValid() || ipacl.IsPrivate(client) || r.host.IsProxy != nil && r.host.IsProxy(client)
}

// inForce says what the limiter makes of a ban of its own. It is only shown in
// log_only, and does not fall on a client that is exempt or stands for others, even
// in a banned network.
func (r *Rule) inForce(scope Scope, client netip.Addr) (_ Scope, holds bool) {
	mode := r.Mode()
	if mode == api.ModeOff || scope.Shadow && mode == api.ModeEnforce || !r.hasLength(scope.Bits, client) {
		return scope, false
	}
	scope.Shadow, scope.Everywhere = mode == api.ModeLogOnly, scope.Everywhere && r.Everywhere
	excused := client.IsValid() && (r.Exempts(client) || r.IsFriend(client) || r.Everywhere && r.standsForOthers(client))
	return scope, !excused
}

// IsFriend reports a client that never_ban names.
func (r *Rule) IsFriend(client netip.Addr) bool {
	return r.host.IsFriend != nil && r.host.IsFriend(client)
}

// Spares reports an event that must earn no ban that holds everywhere. unverified
// means that its address may be forged.
func (r *Rule) Spares(client netip.Addr, unverified bool) bool {
	return r.Everywhere && (unverified || r.standsForOthers(client))
}

// Standing is the bans that hold against a client. One whose Left is zero is none.
type Standing struct{ Full, Doubtful Running }

// add keeps, of each kind of ban, the one that ends last.
func (s *Standing) add(ban Running) {
	kept := &s.Full
	if ban.Doubtful {
		kept = &s.Doubtful
	}
	if ban.Left > kept.Left {
		*kept = ban
	}
}

// Holding returns this limiter's bans of a client that it counts in the bucket.
func (r *Rule) Holding(now int64, client netip.Addr, bucket limit.Key) (standing Standing) {
	k, _ := r.banned(client, bucket)
	var buffer [usualBansOfKey]Running
	for _, running := range r.Table.Find(now, k, buffer[:0]) {
		if running.Policy != r.Policy {
			continue
		}
		if _, holds := r.inForce(running.Scope, client); holds {
			standing.add(running)
		}
	}
	return standing
}

// Suspect is what is kept of an event in case it earns a ban, which few do.
type Suspect struct {
	client     netip.Addr
	bucket     limit.Key
	host, path string
	// FirstHalf is that of an [Offence].
	FirstHalf               bool
	shadow, doubtful, known bool
}

// SuspectOf reads the event now, before a handler can rewrite it.
func SuspectOf(client netip.Addr, from key.Attributes, charge *limit.Charge, doubtful bool) Suspect {
	// What is unknown stays empty.
	host, _ := key.Read(from, requestHost)
	if host == "" {
		host, _ = key.Read(from, serverName)
	}
	path, _ := key.Read(from, requestPath)
	return Suspect{client: client, bucket: charge.Key, host: host, path: path, shadow: charge.Shadow, doubtful: doubtful, known: true}
}

// IsKnown is false for the zero value, which stands for an event that can earn no ban.
func (s *Suspect) IsKnown() bool { return s.known }

// OffenceOf describes the ban that a suspect would earn.
func (r *Rule) OffenceOf(s *Suspect) *Offence {
	k, bits := r.banned(s.client, s.bucket)
	return &Offence{FirstHalf: s.FirstHalf, Ban: Ban{
		Scope: Scope{Policy: r.Policy, Bits: bits, Everywhere: r.Everywhere, Shadow: s.shadow, Doubtful: s.doubtful},
		Key:   k, Bucket: s.bucket, Client: s.client, Host: s.host, Path: s.path,
	}}
}

// announce counts, logs and tells of a ban that was earned here.
func (r *Rule) announce(now int64, ban Ban) {
	message, count := "client was banned", &r.Stats.Made
	if ban.Shadow {
		message, count = "client would be banned", &r.Stats.Shown
	} else if ban.Doubtful {
		// Tools that feed a firewall from the usual line or the event must not get this ban.
		message = "client's browsers need a pass"
	}
	count.Add(1)
	shown := ban.Show(ban.Start)
	if !ban.Shadow {
		for _, webhook := range r.host.Webhooks {
			webhook.Tell(shown)
		}
	}
	omitted, ok := r.Stats.lines.Admit(now, linesPerSecond)
	if !ok {
		return
	}
	r.Log.Warn(message, "client_ip", shown.Address, "key", shown.Client, "reason", shown.Reason, "duration", ban.End.Sub(ban.Start),
		"offence", shown.Offence, "everywhere", shown.Everywhere, "doubtful", shown.Doubtful, "host", shown.Host, "path", shown.Path, "omitted", omitted)
	if r.host.OnBan != nil && !ban.Shadow && !ban.Doubtful {
		r.host.OnBan(shown, omitted)
	}
}

// Upkeep belongs in the background, as [Issuer.Confirm] does.
func (r *Rule) Upkeep(now int64) {
	r.Confirm(now)
	if omitted := r.Stats.lines.Flush(now); omitted > 0 {
		r.Log.Warn("more clients were banned than were logged", "omitted", omitted)
	}
}
