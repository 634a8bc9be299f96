package respond

import (
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/resend"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond/pages"
	"github.com/caddyguard/caddy-guard/engine"
)

// explanation is what a refusal's page says.
type explanation struct {
	// given is false if the refusal has no page, as when the operator has written its body.
	given  bool
	cause  pages.Cause
	wait   time.Duration
	notice string
}

func explain(d *engine.Decision, notice string, hasRetryAfter bool) explanation {
	e := explanation{given: true, cause: pages.Denied, notice: notice}
	switch {
	case d.Reason.IsBan(), d.Reason == engine.ReasonBanned:
		e.cause = pages.Banned
	case d.Reason.IsBusy():
		e.cause = pages.Busy
	case d.Reason.IsLimit():
		e.cause = pages.Limit
	case d.Reason.IsUnreadable():
		e.cause = pages.Unreadable
	}
	if hasRetryAfter {
		e.wait = max(d.Wait, time.Second)
	}
	// A ban without an end is no pause.
	if e.cause == pages.Banned && e.wait == 0 {
		e.cause = pages.Denied
	}
	return e
}

// headerAttributes gives the engine what it needs to tell a browser's navigation.
type headerAttributes struct{ r *http.Request }

func (a headerAttributes) Attribute(attribute *engine.Attribute) (string, error) {
	if attribute.Kind == engine.AttributeMethod {
		return a.r.Method, nil
	}
	return field(a.r, attribute.Name), nil
}

// field takes a name in its canonical form.
func field(r *http.Request, name string) string {
	if values := r.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// showsPage reports whether a browser will show the answer to a person.
func showsPage(r *http.Request) bool { return engine.ShowsPage(headerAttributes{r}) }

func clientOf(r *http.Request) netip.Addr {
	client, _ := describe.Client(r, false)
	return client
}

func (a *Answer) writeRefusalPage(w http.ResponseWriter, r *http.Request, siteWriters []host.HeaderWriter) {
	// Asking for the id also puts it in the access log, as uuid.
	id, _ := host.Replacer(r).GetString("http.request.uuid")
	page := newPage()
	page.html = pages.In(field(r, "Accept-Language")).AppendRefusal(page.html, &pages.Refusal{
		Cause: a.explanation.cause, Wait: a.explanation.wait, Notice: a.explanation.notice, IsForm: r.Method == http.MethodPost,
		Address: clientOf(r), Time: host.Arrival(r), RequestID: id,
	})
	page.send(w, a.status, pages.RefusalPolicy(), siteWriters)
}

// page is written in few parts, since each write of several kilobytes is a system call.
type page struct {
	html, note []byte
	// form, if there is one, follows html.
	form *resend.Sealed
	// rest comes last. It is shared, and too long to be worth copying.
	rest []byte
}

// largestKeptPage keeps unusually large buffers out of the pool.
const largestKeptPage = 320 << 10

var pagePool = sync.Pool{New: func() any { return new(page) }}

func newPage() *page { return pagePool.Get().(*page) }

// send replaces the site's content security policy, which would stop the page's style and script. It ends the use of p.
func (p *page) send(w http.ResponseWriter, status int, policy string, siteWriters []host.HeaderWriter) {
	for _, writer := range siteWriters {
		*writer.Next = beforeStatus(*writer.Next, func(header http.Header) {
			setPageFields(header, policy, "")
			forbidCaching(header)
		})
	}
	length := len(p.html) + len(p.rest)
	if p.form != nil {
		length += p.form.Length
	}
	setPageFields(w.Header(), policy, strconv.Itoa(length))
	w.WriteHeader(status)
	_, _ = w.Write(p.html) // a refused client that left is no error to log
	if p.rest != nil && (p.form == nil || p.form.Send(w) == nil) {
		_, _ = w.Write(p.rest)
	}
	if cap(p.html) <= largestKeptPage {
		*p = page{html: p.html[:0], note: p.note[:0]}
		pagePool.Put(p)
	}
}

func setPageFields(header http.Header, policy, length string) {
	values := []string{"text/html; charset=utf-8", policy, length}
	header["Content-Type"], header["Content-Security-Policy"] = values[0:1:1], values[1:2:2]
	delete(header, "Content-Security-Policy-Report-Only")
	if length != "" {
		header["Content-Length"] = values[2:]
	}
}
