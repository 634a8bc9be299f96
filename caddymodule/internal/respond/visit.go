package respond

import (
	"crypto/subtle"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/resend"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond/pages"
	"github.com/caddyguard/caddy-guard/engine"
)

// A request that follows a challenge needs some things done before any route or policy
// sees it. The functions here do them, for a whole server.

func hasCookie(r *http.Request, part string) bool {
	return slices.ContainsFunc(r.Header["Cookie"], func(line string) bool { return strings.Contains(line, part) })
}

// MayFollowChallenge is false for most requests, which [AfterChallenge] would leave alone.
func MayFollowChallenge(r *http.Request) bool {
	return hasCookie(r, resend.CookiePrefix) || r.Method == http.MethodPost && showsPage(r) || strings.HasPrefix(r.URL.Path, entrancePath)
}

// AfterChallenge restores a request that a challenge page has repeated, and renews a pass that is due.
func AfterChallenge(w http.ResponseWriter, r *http.Request, c *engine.Challenger, event *engine.Event, serve func(http.ResponseWriter) error) error {
	var notes *resend.Notes
	var memory *resend.Memory
	switch {
	case r.Method == http.MethodGet && hasCookie(r, resend.NotePrefix) && showsPage(r):
		notes = resend.RestoreNotes(r)
	case r.Method == http.MethodPost && showsPage(r) && resend.IsSealed(r):
		memory = resend.MemoryFor(event.Client)
		defer memory.Release()
		var err error
		if notes, err = memory.Restore(r, c); err != nil {
			return new(unrestored(err)).SendBeforeSites(w, r)
		}
	}
	renewed := c.Renew(event.Time, event.Client, event.Attributes)
	if notes == nil && renewed == "" {
		return serve(w)
	}
	return serveEditing(w, r, serve, func(status int, header http.Header) {
		if memory != nil {
			memory.Answered()
		}
		if notes != nil {
			notes.Answer(r, status, header)
		}
		if renewed != "" {
			header.Add("Set-Cookie", renewed)
			keepPrivate(header)
		}
	})
}

// unrestored answers a sealed form that cannot be opened, which the upstream could make nothing of.
func unrestored(err error) Answer {
	if errors.Is(err, resend.ErrNoRoom) {
		return Answer{status: http.StatusServiceUnavailable, retryAfter: "5", explanation: explanation{given: true, cause: pages.Busy, wait: 5 * time.Second}}
	}
	return Answer{status: http.StatusBadRequest, explanation: explanation{given: true, cause: pages.Unreadable}}
}

// answerEdit changes the header of a final answer. The status is zero if it is Caddy that will choose one.
type answerEdit func(status int, header http.Header)

// pendingEditVar holds the [answerEdit] of a request that has failed, for [ErrorPageHeaders].
const pendingEditVar = "guard_pending_edit"

// serveEditing edits the header of the final answer, which error routes may be the ones to write.
func serveEditing(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter) error, edit answerEdit) error {
	var editor *headerEditor
	edited := false
	editor = beforeStatus(w, func(header http.Header) {
		// A proxy clears the header after an interim answer.
		if editor.status != 0 && !edited {
			edited = true
			edit(editor.status, header)
		}
	})
	err := serve(editor)
	switch {
	case edited:
	case err != nil && hasErrorRoutes(r):
		caddyhttp.SetVar(r.Context(), pendingEditVar, edit)
	default:
		edit(0, w.Header())
	}
	return err
}

// keepPrivate keeps shared caches from handing one visitor's pass to others. The browser may still keep the answer.
func keepPrivate(header http.Header) {
	directives := []string{"private"}
	for directive := range strings.SplitSeq(strings.Join(header["Cache-Control"], ","), ",") {
		directive = strings.TrimSpace(directive)
		if name, _, _ := strings.Cut(strings.ToLower(directive), "="); name != "" && name != "public" && name != "s-maxage" && directive != "private" {
			directives = append(directives, directive)
		}
	}
	forbidCaching(header)
	header.Set("Cache-Control", strings.Join(directives, ", "))
}

// Entrance returns the page that X-Guard-Challenge points to, or nil if the request is not for that.
// Without the right last part, the path is the site's like any other.
func Entrance(r *http.Request, c *engine.Challenger, event *engine.Event) *Answer {
	invitation, found := strings.CutPrefix(r.URL.Path, entrancePath)
	if !found || r.Method != http.MethodGet || subtle.ConstantTimeCompare([]byte(invitation), []byte(c.Invitation(event.Attributes))) == 0 {
		return nil
	}
	return &Answer{status: http.StatusOK, challenge: challenge{challenger: c, request: event.Attributes, now: event.Time, atEntrance: true}}
}
