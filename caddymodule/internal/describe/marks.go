package describe

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

// The request headers that `action count` sets.
const (
	rateLimitedHeader = "X-Guard-Rate-Limited"
	geoDeniedHeader   = "X-Guard-Geo-Denied"
	botDeniedHeader   = "X-Guard-Bot-Denied"
	// marksVar holds our own values of those headers, to tell them from a client's.
	marksVar = "guard_marks"
)

// mark tells the upstream that a policy with `action count` objected.
func mark(r *http.Request, d *engine.Decision) {
	if d.Result != engine.Counted {
		return
	}
	name := rateLimitedHeader
	switch d.Policy.Kind() {
	case engine.KindGeoACL:
		name = geoDeniedHeader
	case engine.KindBotACL:
		name = botDeniedHeader
	}
	marks, ok := caddyhttp.GetVar(r.Context(), marksVar).(map[string]string)
	if !ok {
		marks = map[string]string{}
		caddyhttp.SetVar(r.Context(), marksVar, marks)
	}
	if marks[name] != "" {
		marks[name] += ", "
	}
	marks[name] += d.Policy.Name()
	r.Header.Set(name, marks[name])

	// A proxy removes the headers that Connection names, and the client wrote that.
	for i, value := range r.Header["Connection"] {
		r.Header["Connection"][i] = strings.Join(slices.DeleteFunc(strings.Split(value, ","), func(token string) bool {
			return strings.EqualFold(strings.TrimSpace(token), name)
		}), ",")
	}
}

// DropForgedMarks removes a client's own values of the headers that mark sets.
func DropForgedMarks(r *http.Request) {
	for _, name := range [...]string{rateLimitedHeader, geoDeniedHeader, botDeniedHeader} {
		if _, present := r.Header[name]; !present {
			continue
		}
		if marks, _ := caddyhttp.GetVar(r.Context(), marksVar).(map[string]string); marks[name] == "" {
			delete(r.Header, name)
		}
	}
}
