package respond

import (
	"net/http"
	"strconv"
	"time"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/engine"
)

// QuotaFields are those of one directive's decisions that tell the client its quota.
type QuotaFields engine.Decisions

// QuotaFieldsOf is nil unless a limiter has policy_headers.
func QuotaFieldsOf(decisions engine.Decisions) (fields QuotaFields) {
	for i := range decisions {
		if d := &decisions[i]; d.Quota.Window != 0 && d.Headers != "" {
			fields = append(fields, *d)
		}
	}
	return fields
}

// Update shows what count_status has given back or taken since the decisions.
func (q QuotaFields) Update(hold *engine.Hold) {
	for i := range q {
		hold.UpdateQuota(&q[i])
	}
}

// AddTo adds the IETF fields, and sets the legacy ones where they are absent.
// Those have room for one quota, so it is the one that matters most: the
// refusing one, or else the one with the least left.
func (q QuotaFields) AddTo(header http.Header) {
	var legacy *engine.Decision
	refusal := engine.Decisions(q).Refusal()
	for i := range q {
		switch d := &q[i]; {
		case d.Headers == engine.HeadersIETF:
			addField(header, "Ratelimit-Policy", d.Policy.Name(), ";q=", d.Quota.Limit, ";w=", d.WindowLength())
			addField(header, "Ratelimit", d.Policy.Name(), ";r=", d.Quota.Remaining, ";t=", d.Quota.Reset)
		case legacy == nil || d == refusal || legacy != refusal && d.Quota.Remaining < legacy.Quota.Remaining:
			legacy = d
		}
	}
	if legacy == nil {
		return
	}
	for _, field := range [...]struct {
		name  string
		value int64
	}{
		{"X-Ratelimit-Limit", legacy.Quota.Limit},
		{"X-Ratelimit-Remaining", legacy.Quota.Remaining},
		{"X-Ratelimit-Reset", describe.WholeSeconds(legacy.Quota.Reset)},
	} {
		if _, set := header[field.name]; !set {
			header[field.name] = []string{strconv.FormatInt(field.value, 10)}
		}
	}
}

// addField writes an item with its two parameters. Names hold no character that a structured-field string must escape.
func addField(header http.Header, field, name, countKey string, count int64, timeKey string, span time.Duration) {
	item := append(make([]byte, 0, 128), '"')
	item = append(append(item, name...), '"')
	item = strconv.AppendInt(append(item, countKey...), count, 10)
	item = strconv.AppendInt(append(item, timeKey...), describe.WholeSeconds(span), 10)
	header[field] = append(header[field], string(item))
}
