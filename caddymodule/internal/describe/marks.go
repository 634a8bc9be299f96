package describe

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine"
)

// The request headers that `action count` sets.
const (
	rateLimitedHeader = "X-Guard-Rate-Limited"
	geoDeniedHeader   = "X-Guard-Geo-Denied"
	botDeniedHeader   = "X-Guard-Bot-Denied"
)

// mark tells the upstream that a policy with `action count` objected.
func (n *Notes) mark(r *http.Request, d *engine.Decision) {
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
	if n.marks == nil {
		n.marks = map[string]string{}
	}
	if n.marks[name] != "" {
		n.marks[name] += ", "
	}
	n.marks[name] += d.Policy.Name()
	r.Header.Set(name, n.marks[name])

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
		if n := variablesOf(r).notes(false); n == nil || n.marks[name] == "" {
			delete(r.Header, name)
		}
	}
}

// DropForgedMarks does so once for a request that has notes. They may be nil.
func (n *Notes) DropForgedMarks(r *http.Request) {
	if n == nil || !n.unmarked {
		DropForgedMarks(r)
	}
	if n != nil {
		n.unmarked = true
	}
}
