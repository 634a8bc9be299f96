package engine

import (
	"fmt"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Config holds everything that is defined once and used by name.
// All kinds of policy share one namespace.
type Config struct {
	// Access lists by address.
	IPACLs map[string]IPACL `json:"ip_acls,omitempty"`
	// Sources of a client's location. A geo_acl uses "default" unless it
	// names others.
	GeoLocators map[string]GeoLocator `json:"geo_locators,omitempty"`
	// Access lists by location.
	GeoACLs map[string]GeoACL `json:"geo_acls,omitempty"`
	// Access lists by crawler.
	BotACLs map[string]BotACL `json:"bot_acls,omitempty"`
	// How crawlers are known and verified.
	Crawlers Crawlers `json:"crawlers,omitzero"`
	// Limits on rate and concurrency. One name is one set of buckets.
	RateLimiters map[string]RateLimit `json:"rate_limiters,omitempty"`
	// Per-app bundles of deny checks and a token bucket.
	AbuseDefenses map[string]AbuseDefense `json:"abuse_defenses,omitempty"`
	// Guards against overload. One name is one upstream.
	LoadSheds map[string]LoadShed `json:"load_sheds,omitempty"`
	// Servers that hold limiter state for a fleet.
	Stores map[string]Store `json:"stores,omitempty"`
	// The memory in which the process keeps recent requests for a live replay:
	// 64KiB to 1GiB, or "off". The default is 16MiB.
	RecentRequests Size `json:"recent_requests,omitempty"`
	// The URLs of webhooks that are told of bans and of load shedding. They may hold placeholders such
	// as {env.NAME}.
	Notify List `json:"notify,omitempty"`
	// Clients that earn and suffer no automatic ban: addresses, CIDRs, "private", or
	// names of ip_acls and bot_acls. Limits and access lists still apply to them.
	NeverBan List `json:"never_ban,omitempty"`
	// Whether a peer that keeps sending what is refused gets its refusals up to a
	// second late. The default is true, and false is for load tests.
	PaceRefusals *bool `json:"pace_refusals,omitempty"`
	// A CrowdSec local API, whose decisions hold on every site and at every layer4 gate.
	CrowdSec *CrowdSec `json:"crowdsec,omitempty"`
	// Have the kernel drop the packets of peers whose bans hold everywhere, on the
	// ports of this config. It needs Linux and CAP_NET_ADMIN.
	NFTables bool `json:"nftables,omitempty"`
	// The puzzle and the pass of every policy with the action "challenge".
	Challenge Challenge `json:"challenge,omitzero"`
}

// Mode says whether a policy's refusals take effect.
type Mode = api.Mode

// The modes. ModeLogOnly decides and spends as ModeEnforce does, but serves.
const (
	ModeEnforce = api.ModeEnforce
	ModeLogOnly = api.ModeLogOnly
	ModeOff     = api.ModeOff
)

// Action is what a policy does with a client it objects to.
type Action = verdict.Action

// The actions. Each kind of policy takes some of them.
const (
	ActionReject    = verdict.ActionReject
	ActionDrop      = verdict.ActionDrop
	ActionCount     = verdict.ActionCount
	ActionClose     = verdict.ActionClose
	ActionChallenge = verdict.ActionChallenge
)

// Common holds the options of every policy.
type Common struct {
	// "enforce", "log_only" or "off". The default is "enforce", and
	// "log_only" for an abuse_defense.
	Mode Mode `json:"mode,omitempty"`
	// The HTTP status of a refusal, 400 to 599.
	Status int `json:"status,omitempty"`
	// The body of a refusal. It may hold placeholders. With a body set,
	// handle_errors routes do not see the refusal.
	Body *string `json:"body,omitempty"`
	// Header fields of a refusal. Values may hold placeholders.
	Header map[string]List `json:"header,omitempty"`
	// Clients that pass unjudged: addresses, CIDRs, "private", or names of
	// ip_acls and bot_acls, which exempt whom they allow.
	Exempt List `json:"exempt,omitempty"`
	// Where this was written. The Caddyfile adapter fills it in.
	Origin Origin `json:"origin,omitzero"`
}

func (c Common) common() Common { return c }

// check is for the policies that limit, which work out Retry-After themselves.
func (c Common) check() error {
	for name := range c.Header {
		if strings.EqualFold(name, "Retry-After") {
			return setting.BadValue("header", name, fmt.Errorf("%s is worked out for each refusal: remove this line", name))
		}
	}
	return c.checkForList()
}

func (c Common) checkForList() error {
	if err := oneOf("mode", c.Mode, ModeEnforce, ModeLogOnly, ModeOff); err != nil {
		return err
	}
	if err := between("status", c.Status, 400, 599); err != nil {
		return err
	}
	if err := setting.CheckRefusalHeader(c.Header); err != nil {
		return err
	}
	return checkExemptions("exempt", c.Exempt)
}

func (c Common) checkDrop(action Action) error {
	if action == ActionDrop && (c.Status != 0 || c.Body != nil || len(c.Header) > 0) {
		return optionError("action", "drop sends nothing, so status, body and header cannot apply: remove them or use reject")
	}
	return nil
}

// Origin is a place in a Caddyfile, which the adapter fills in.
type Origin = setting.Origin
