// Package describe tells the rest of a request what policies have decided: through
// placeholders, fields of the access log, and marks for the upstream.
package describe

import (
	"net/http"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

// Served records the objections to a request that is served all the same.
func Served(r *http.Request, decisions engine.Decisions) {
	for i := range decisions {
		if d := &decisions[i]; d.Objected() {
			n := NotesOf(r)
			n.Objection(r, d)
			n.mark(r, d)
		}
	}
}

const policyPlaceholder, reasonPlaceholder, retryAfterPlaceholder = "guard.policy", "guard.reason", "guard.retry_after"

// Objection tells placeholders and the access log of an objection. Of several,
// the last stands, which is the refusal if there is one.
func (n *Notes) Objection(r *http.Request, d *engine.Decision) {
	n.objection = objectionOf(d)
	n.provide(r)
	if showsLocation(d) {
		shareLocation(host.Replacer(r), d.Location)
	}
	Log(r, d)
}

// HasObjection reports whether a policy has objected to the request so far.
func (n *Notes) HasObjection() bool { return n.objection.by != "" }

// OfConnection sets the placeholders that a layer4 decision calls for. It adds no
// provider, since other goroutines may be reading the connection's placeholders.
func OfConnection(repl *caddy.Replacer, d *engine.Decision) {
	if d.Objected() {
		for _, name := range [...]string{policyPlaceholder, reasonPlaceholder, retryAfterPlaceholder} {
			repl.Set(name, objectionOf(d).get(name))
		}
	}
	if showsLocation(d) {
		shareLocation(repl, d.Location)
	}
}

// objection has the values of its placeholders.
type objection struct {
	by         string
	retryAfter int64
	reason     engine.Reason
}

func objectionOf(d *engine.Decision) objection {
	return objection{d.Policy.Name(), secondsToWait(d), d.Reason}
}

func (o objection) get(name string) string {
	switch name {
	case policyPlaceholder:
		return o.by
	case reasonPlaceholder:
		return o.reason.String()
	}
	return formatWait(o.retryAfter)
}

// Log adds a decision to the request's line in the access log.
func Log(r *http.Request, d *engine.Decision) {
	// The fields cost as much as the decision, so only a server that logs gets them.
	if server := host.ServingServer(r); server != nil && server.Logs == nil {
		return
	}
	if fields, ok := r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok {
		fields.Set(zap.String("guard_policy", d.Policy.Name()))
		fields.Set(zap.String("guard_reason", d.Reason.String()))
		fields.Set(zap.String("guard_result", d.Result.String()))
		if d.Keyed && d.Objected() {
			fields.Set(zap.String("guard_key", d.Key()))
		} else {
			// An earlier objection's key must not pass for this policy's.
			fields.Set(zap.Field{Key: "guard_key", Type: zapcore.SkipType})
		}
		if d.Crawler != nil {
			fields.Set(zap.String("guard_crawler", d.Crawler.Name))
			fields.Set(zap.String("guard_proof", string(d.Crawler.Proof)))
		}
		if d.Result == engine.WouldBlock && d.Policy.Challenges() {
			fields.Set(zap.String("guard_action", string(engine.ActionChallenge)))
		}
	}
}

// RetryAfter is the wait in whole seconds, or "" if waiting would not help.
func RetryAfter(d *engine.Decision) string { return formatWait(secondsToWait(d)) }

func secondsToWait(d *engine.Decision) int64 {
	if !d.Reason.IsLimit() && d.Reason != engine.ReasonStoreDown && d.Wait <= 0 {
		return 0
	}
	return max(WholeSeconds(d.Wait), 1)
}

func formatWait(seconds int64) string {
	if seconds == 0 {
		return ""
	}
	return strconv.FormatInt(seconds, 10)
}

// WholeSeconds rounds up, so that a client that waits that long has waited enough.
func WholeSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
