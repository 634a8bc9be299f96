package bans

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// Shown is a ban as the admin API, the event guard_ban and a webhook show it. The
// engine exports it under an alias, so its fields are promises to users.
type Shown struct {
	// Client is an address, a network or a hashed key. Reset takes it.
	Client string `json:"client"`
	// Address is where the request that earned the ban came from.
	Address string `json:"address,omitempty"`
	// Policy is the limiter. It is empty for an operator's ban, which has the id
	// of its Override.
	Policy   string `json:"policy,omitempty"`
	Override string `json:"override,omitempty"`
	// Reason is "rate_limit", "trap" or "operator_ban", and Rate what the client went over.
	Reason string `json:"reason"`
	Rate   string `json:"rate,omitempty"`
	// Everywhere means that it holds on every site and at every layer4 gate.
	Everywhere bool `json:"everywhere"`
	// LogOnly means that the limiter only shows the ban, and refuses nobody.
	LogOnly bool `json:"log_only,omitempty"`
	// Doubtful means that a page could have induced the offence. So the ban only asks
	// a challenge pass of the client's browsers, and its other programs are served.
	Doubtful bool `json:"doubtful,omitempty"`
	// Offence is 1 for the client's first ban since it was last forgotten.
	Offence int       `json:"offence,omitempty"`
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	// LeftSeconds is the time until End.
	LeftSeconds int64 `json:"left_seconds"`
	// Host and Path are those of the request that earned it, cut to length. The
	// client chose them.
	Host string `json:"host,omitempty"`
	Path string `json:"path,omitempty"`
}

// Who is the banned address or network, or else the hashed key.
func (b *Ban) Who() string { return key.Prefixes{V4: int(b.Bits), V6: int(b.Bits)}.Show(b.Key) }

// Show describes the ban at a time.
func (b *Ban) Show(wall Millis) Shown {
	shown := Shown{
		Client: b.Who(), Policy: b.Policy, Reason: b.Reason, Rate: b.Rate, Everywhere: b.Everywhere, LogOnly: b.Shadow, Doubtful: b.Doubtful, Offence: b.Offence,
		Start: b.Start.Time(), End: b.End.Time(), LeftSeconds: setting.WholeSeconds(b.End.Sub(wall)), Host: b.Host, Path: b.Path,
	}
	if b.Client.IsValid() {
		shown.Address = b.Client.String()
	}
	return shown
}
