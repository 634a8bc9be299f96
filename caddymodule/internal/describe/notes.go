package describe

import (
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

// notesVar holds a request's *Notes.
const notesVar = "guard_notes"

// Notes are what the policies of one request know of it. They take one variable and one
// provider of placeholders, since each of Caddy's costs a search of the context and of a map.
// A request that only passes a list has none.
type Notes struct {
	// client is clientText as policies see it. Another module may change that text.
	client     netip.Addr
	clientText string
	// Time is the latest reading of the clock.
	Time int64

	// Refused is set once the request gets an answer of ours.
	Refused bool
	// PassCounted and NotBanned carry those fields of [engine.Event] from one gate to the next.
	PassCounted, NotBanned bool
	// unmarked is set once the client's own marks are gone, and providing once Caddy asks get.
	unmarked, providing bool

	objection objection
	quota     quotaLeft
	charge    *Charge
	// marks has our own values of the headers that `action count` sets.
	marks map[string]string
}

// SetTime notes a new reading of the clock. The client of a request that has been held up may have been banned since.
func (n *Notes) SetTime(now int64) {
	const heldUp = 10 * time.Millisecond
	n.Time, n.NotBanned = now, n.NotBanned && now-n.Time < int64(heldUp)
}

type variables map[string]any

func variablesOf(r *http.Request) variables {
	vars, _ := r.Context().Value(caddyhttp.VarsCtxKey).(map[string]any)
	return vars
}

func (vars variables) notes(create bool) *Notes {
	n, _ := vars[notesVar].(*Notes)
	if n == nil && create {
		n = new(Notes)
		vars[notesVar] = n
	}
	return n
}

// NotesOf returns the notes of a request that Caddy has prepared, and begins them if there are none.
func NotesOf(r *http.Request) *Notes { return variablesOf(r).notes(true) }

// WasRefused tells the limiters that a request has passed that its status is not the site's.
func WasRefused(r *http.Request) bool {
	n := variablesOf(r).notes(false)
	return n != nil && n.Refused
}

// Client returns the request's client, and its notes. Those are nil unless it has some or create is set.
func Client(r *http.Request, create bool) (netip.Addr, *Notes) {
	vars := variablesOf(r)
	var text string
	switch value := vars[caddyhttp.ClientIPVarKey].(type) {
	case string:
		text = value
	case fmt.Stringer:
		text = value.String()
	}
	n := vars.notes(create)
	if n == nil {
		return engine.ParseAddress(text), nil
	}
	if text != n.clientText {
		n.client, n.clientText, n.NotBanned = engine.ParseAddress(text), text, false
	}
	return n.client, n
}

// provide has Caddy ask the notes for placeholders. Few requests have any read, so none is formatted before.
func (n *Notes) provide(r *http.Request) {
	if !n.providing {
		n.providing = true
		host.Replacer(r).Map(n.get)
	}
}

// get is a [caddy.ReplacerFunc].
func (n *Notes) get(name string) (value any, known bool) {
	switch name {
	case policyPlaceholder, reasonPlaceholder, retryAfterPlaceholder:
		if n.HasObjection() {
			return n.objection.get(name), true
		}
	case usedPlaceholder, costPlaceholder:
		if n.charge != nil {
			return n.charge.get(name), true
		}
		fallthrough
	case limitPlaceholder, remainingPlaceholder, resetPlaceholder:
		return n.quota.get(name)
	}
	return nil, false
}
