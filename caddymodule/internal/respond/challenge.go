package respond

import (
	"net/http"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/resend"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond/pages"
	"github.com/caddyguard/caddy-guard/engine"
)

const (
	// challengeField tells a page's script that a pass is wanted. Its value is a path under
	// entrancePath, where a browser earns one whatever the policies think of that path.
	challengeField = "X-Guard-Challenge"
	entrancePath   = "/.well-known/caddy-guard/"
	// slowNoteTime allows for a tab that the browser has put to sleep.
	slowNoteTime = time.Hour
)

// challenge is what an answer needs to put a puzzle. Its challenger is nil for any other answer.
type challenge struct {
	challenger *engine.Challenger
	request    engine.Attributes
	now        int64
	// atEntrance is set if the browser has come only for a pass.
	atEntrance bool
}

// AddChallengePage makes the answer a challenge, if a pass would lift the refusal.
func (a *Answer) AddChallengePage(event *engine.Event, d *engine.Decision) {
	if d.Challengeable() {
		a.challenge = challenge{challenger: d.Policy.Challenger, request: event.Attributes, now: event.Time}
	}
}

// inviteToChallenge is for a request whose answer no person will see.
func (c *challenge) inviteToChallenge(header http.Header, r *http.Request) {
	header[challengeField] = []string{entrancePath + c.challenger.Invitation(c.request)}
	if r.Header["Origin"] != nil {
		header.Add("Access-Control-Expose-Headers", challengeField)
	}
}

// isSecure reports whether the browser is on HTTPS, which a proxy in front may have ended.
func isSecure(r *http.Request) bool {
	return r.TLS != nil || strings.EqualFold(field(r, "X-Forwarded-Proto"), "https")
}

func (a *Answer) writeChallengePage(w http.ResponseWriter, r *http.Request, siteWriters []host.HeaderWriter) {
	c, client, header, page := a.challenge.challenger, clientOf(r), w.Header(), newPage()
	content := pages.Challenge{Difficulty: c.Difficulty, Lifetime: c.Lifetime, Cookie: engine.PassCookie, Template: c.Template, Then: pages.Repeat}
	if resend.IsCrossSite(r) {
		content.Then = pages.RepeatCrossSite
	}
	switch {
	case a.challenge.atEntrance:
		content.Then = pages.Return
	case r.Method == http.MethodGet:
		page.note = resend.AppendNote(page.note, r, host.SentRequestURI(r))
		content.Note = page.note
	default:
		memory := resend.MemoryFor(client)
		defer memory.Release()
		page.form = holdForm(&content, memory, c, r)
		a.challenge.now = engine.Now() // the upload may have been slow
		// Under another policy, a browser without JavaScript would post the form with the Origin null.
		setPolicy := func(header http.Header) { header.Set("Referrer-Policy", "same-origin") }
		for _, writer := range siteWriters {
			*writer.Next = beforeStatus(*writer.Next, setPolicy)
		}
		setPolicy(header)
	}
	content.Puzzle, content.Domain = c.Puzzle(a.challenge.now, client, a.challenge.request)
	if c.WithoutScript > 0 {
		var setPass string
		if content.Wait, setPass = c.SlowPass(a.challenge.now, client, a.challenge.request, isSecure(r)); setPass != "" {
			header.Add("Set-Cookie", setPass)
		}
		if content.Note != nil {
			header.Add("Set-Cookie", resend.SetNote(string(content.Note), isSecure(r), content.Wait+slowNoteTime))
		}
	}
	page.html, page.rest = pages.In(field(r, "Accept-Language")).AppendChallenge(page.html, &content)
	page.send(w, a.status, content.Policy(), siteWriters)
}

// holdForm leaves a post that cannot be held to the browser, which still has it.
func holdForm(content *pages.Challenge, memory *resend.Memory, c *engine.Challenger, r *http.Request) *resend.Sealed {
	form := memory.Hold(r, c)
	switch {
	case form != nil:
		content.FormField, content.Note = resend.Field, form.Ticket
	case resend.IsOwn(r):
		content.Then = pages.OfferToResend
	default:
		// A reload by the visitor keeps the post another site's, and one by our button would not.
		content.Then = pages.AskToResend
	}
	return form
}
