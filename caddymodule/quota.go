package caddymodule

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/caddyguard/caddy-guard/engine"
)

// announceQuotas adds the IETF fields of each limiter. The legacy fields hold
// one value, so it returns the quota that matters most: the refusing one, or
// else the one with the least left.
func announceQuotas(header http.Header, decisions engine.Decisions, refusal *engine.Decision) legacyQuota {
	var legacy legacyQuota
	for i := range decisions {
		d := &decisions[i]
		if d.Quota.Window == 0 {
			continue
		}
		switch d.Policy.QuotaHeaders() {
		case engine.HeadersIETF:
			// Names hold no character that a structured-field string must escape.
			name := d.Policy.Name()
			header.Add("RateLimit-Policy", fmt.Sprintf(`"%s";q=%d;w=%d`, name, d.Quota.Limit, wholeSeconds(d.Quota.Window)))
			header.Add("RateLimit", fmt.Sprintf(`"%s";r=%d;t=%d`, name, d.Quota.Remaining, wholeSeconds(d.Quota.Reset)))
		case engine.HeadersLegacy:
			if !legacy.present || d == refusal || !legacy.refuses && d.Quota.Remaining < legacy.Remaining {
				legacy = legacyQuota{d.Quota, true, d == refusal}
			}
		}
	}
	return legacy
}

// legacyQuota is the value of the X-RateLimit fields, if present.
type legacyQuota struct {
	engine.Quota
	present, refuses bool
}

func (q legacyQuota) setIfAbsent(header http.Header) {
	if !q.present {
		return
	}
	for _, field := range [...]struct {
		name  string
		value int64
	}{
		{"X-Ratelimit-Limit", q.Limit}, {"X-Ratelimit-Remaining", q.Remaining}, {"X-Ratelimit-Reset", wholeSeconds(q.Reset)},
	} {
		if _, set := header[field.name]; !set {
			header[field.name] = []string{strconv.FormatInt(field.value, 10)}
		}
	}
}
