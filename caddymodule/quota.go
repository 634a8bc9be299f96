package caddymodule

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/caddyguard/caddy-guard/engine"
)

// quotaFields are the response headers that tell a client one directive's
// quotas. Nil is none.
type quotaFields struct {
	// policies and states hold one IETF item for each limiter.
	policies, states []string
	// legacy has room for one quota, so it is the one that matters most: the
	// refusing one, or else the one with the least left.
	legacy engine.Quota
}

func quotaFieldsOf(decisions engine.Decisions, refusal *engine.Decision) *quotaFields {
	var fields *quotaFields
	legacyRefuses := false
	for i := range decisions {
		d := &decisions[i]
		style := d.Policy.QuotaHeaders()
		if d.Quota.Window == 0 || style == engine.HeadersNone {
			continue
		}
		if fields == nil {
			fields = new(quotaFields)
		}
		switch {
		case style == engine.HeadersIETF:
			// Names hold no character that a structured-field string must escape.
			name := d.Policy.Name()
			fields.policies = append(fields.policies, fmt.Sprintf(`"%s";q=%d;w=%d`, name, d.Quota.Limit, wholeSeconds(d.Quota.Window)))
			fields.states = append(fields.states, fmt.Sprintf(`"%s";r=%d;t=%d`, name, d.Quota.Remaining, wholeSeconds(d.Quota.Reset)))
		case fields.legacy.Window == 0 || d == refusal || !legacyRefuses && d.Quota.Remaining < fields.legacy.Remaining:
			fields.legacy, legacyRefuses = d.Quota, d == refusal
		}
	}
	return fields
}

// addTo adds the IETF fields, and sets the legacy ones where they are absent.
func (q *quotaFields) addTo(header http.Header) {
	if q == nil {
		return
	}
	for i := range q.policies {
		header.Add("Ratelimit-Policy", q.policies[i])
		header.Add("Ratelimit", q.states[i])
	}
	if q.legacy.Window == 0 {
		return
	}
	for _, field := range [...]struct {
		name  string
		value int64
	}{
		{"X-Ratelimit-Limit", q.legacy.Limit},
		{"X-Ratelimit-Remaining", q.legacy.Remaining},
		{"X-Ratelimit-Reset", wholeSeconds(q.legacy.Reset)},
	} {
		if _, set := header[field.name]; !set {
			header[field.name] = []string{strconv.FormatInt(field.value, 10)}
		}
	}
}
