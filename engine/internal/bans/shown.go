package bans

import (
	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// Who is the banned address or network, or else the hashed key.
func (b *Ban) Who() string { return key.Prefixes{V4: int(b.Bits), V6: int(b.Bits)}.Show(b.Key) }

// Show describes the ban at a time.
func (b *Ban) Show(wall Millis) api.Ban {
	shown := api.Ban{
		Client: b.Who(), Policy: b.Policy, Reason: b.Reason, Rate: b.Rate, Everywhere: b.Everywhere, LogOnly: b.Shadow, Doubtful: b.Doubtful, Offence: b.Offence,
		Start: b.Start.Time(), End: b.End.Time(), LeftSeconds: setting.WholeSeconds(b.End.Sub(wall)), Host: b.Host, Path: b.Path,
	}
	if b.Client.IsValid() {
		shown.Address = b.Client.String()
	}
	return shown
}
