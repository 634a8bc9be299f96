package pages

import (
	_ "embed"
	"html"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/text/language"
)

// Cause is what a refusal tells the visitor has happened. It names no policy.
type Cause uint8

// The causes.
const (
	Denied Cause = iota
	Limit
	Busy
	Banned
	Unreadable
)

var causeNames = [...]string{Denied: "denied", Limit: "limit", Busy: "busy", Banned: "banned", Unreadable: "unreadable"}

// Refusal is the page of a navigation that is turned away.
type Refusal struct {
	Cause Cause
	// Wait is zero if waiting would not help.
	Wait time.Duration
	// Notice is a sentence of the operator's, or empty.
	Notice string
	// IsForm is set for a post, which the browser can send again.
	IsForm bool
	// The visitor quotes these to the site's support. RequestID must need no escaping.
	Address   netip.Addr
	Time      time.Time
	RequestID string
}

//go:embed assets/refusal.css
var refusalOnlyStyle string

func refusalStyle() string { return compact(commonStyle + refusalOnlyStyle) }

// RefusalPolicy is the page's Content-Security-Policy.
var RefusalPolicy = sync.OnceValue(func() string { return policyFor(refusalStyle()) + "; form-action 'none'" })

type refusalParts struct {
	heads                                         [len(causeNames)]string
	retry                                         phrase
	unsent, support, address, time, request, tail string
}

func newRefusalParts(tag language.Tag, t texts) (p refusalParts) {
	for cause, name := range causeNames {
		p.heads[cause], p.tail = framed(tag, refusalStyle(), t.Refusals[name].Title, t.Refusals[name].Text)
	}
	detail := func(name string) string { return html.EscapeString(t.Details[name]) }
	p.retry = phraseOf(t.Details["retry"], "{when}")
	p.retry.before, p.retry.after = `<p class="when">`+p.retry.before, p.retry.after+"</p>"
	p.unsent = "<p>" + detail("unsent") + "</p>"
	p.support = "<section><p>" + detail("support") + "</p><dl>"
	p.address, p.time, p.request = "<dt>"+detail("address")+"</dt><dd>", "<dt>"+detail("time")+"</dt><dd>", "<dt>"+detail("request")+"</dt><dd>"
	return p
}

// AppendRefusal writes the page.
func (l *Language) AppendRefusal(page []byte, r *Refusal) []byte {
	p := &l.refusal
	page = append(page, p.heads[r.Cause]...)
	if r.Notice != "" {
		page = appendAll(page, `<p class="when" lang="">`, html.EscapeString(r.Notice), "</p>")
	}
	if r.Wait > 0 {
		page = l.appendWhen(page, p.retry, r.Wait)
		if r.IsForm {
			page = append(page, p.unsent...)
		}
	}
	page = append(page, p.support...)
	if r.Address.IsValid() {
		page = append(r.Address.WithZone("").AppendTo(append(page, p.address...)), "</dd>"...)
	}
	// Go writes this layout three times as fast as any other, so it is edited into "2006-01-02 15:04:05 UTC".
	page = r.Time.UTC().AppendFormat(append(page, p.time...), time.RFC3339)
	page[len(page)-len("T15:04:05Z")], page[len(page)-1] = ' ', ' '
	return appendAll(page, "UTC</dd>", p.request, r.RequestID, "</dd></dl></section>", p.tail)
}
