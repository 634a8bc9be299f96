package pages

import (
	_ "embed"
	"fmt"
	"html"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/language"
)

// Then is what the page does once it has earned a pass.
type Then string

// The script knows these by their values.
const (
	// Repeat loads the page's address again, or posts the form that it holds.
	Repeat Then = "repeat"
	// RepeatCrossSite does so in a way that the browser takes for another site's doing.
	RepeatCrossSite Then = "repeat-cross-site"
	// AskToResend has the visitor reload a post that is not held. OfferToResend adds a button for that.
	AskToResend   Then = "ask"
	OfferToResend Then = "offer"
	// Return goes back to the page that sent the visitor for a pass.
	Return Then = "return"
)

// Challenge is the page on which a browser earns a pass. Its strings must need no escaping.
type Challenge struct {
	Puzzle     string
	Difficulty int
	Lifetime   time.Duration
	// Cookie is the name of the pass's cookie, and Domain is empty for a pass that serves one host.
	Cookie, Domain string
	Then           Then
	// Note is a cookie, as name=value, that the script sets just before it repeats the request.
	Note []byte
	// FormField is set if the page holds a sealed post, which it sends back in this field.
	FormField string
	// Wait is how long a browser without JavaScript has to wait, or zero if that would not let it in.
	Wait time.Duration
	// Template is the operator's page before and after the marker, or nil.
	Template *[2]string
}

var (
	//go:embed assets/challenge.css
	challengeOnlyStyle string
	//go:embed assets/solve.js
	script string
)

func challengeStyle() string { return compact(commonStyle + challengeOnlyStyle) }

// The built-in policy has no form-action, which would also bind the redirects that follow a post.
var builtInChallengePolicy = sync.OnceValue(func() string {
	return policyFor(challengeStyle()) + "; script-src " + hashSource(compact(script))
})

// templatePolicy leaves the operator's page free to load what it likes. It
// is there to take the place of the site's policy, which would stop our script.
const templatePolicy = "base-uri 'none'; object-src 'none'"

// Policy is the page's Content-Security-Policy.
func (c *Challenge) Policy() string {
	if c.Template != nil {
		return templatePolicy
	}
	return builtInChallengePolicy()
}

type challengeParts struct {
	// head starts the built-in page, and builtInRest ends it from closing on.
	head        string
	builtInRest []byte
	// opening runs up to the puzzle, and toStatus from the last attribute to the text for a browser without JavaScript.
	opening, toStatus, noScript, afterStatus, continueButton, closing string
	wait, waitWithForm                                                phrase
}

// scriptTexts are those that the script shows, which it finds in attributes.
var scriptTexts = []string{"working", "done", "ready", "no_cookies", "no_entry", "resend", "continue", "try_again", "send_again"}

func newChallengeParts(tag language.Tag, t texts) (p challengeParts) {
	text := func(name string) string { return html.EscapeString(t.Check[name]) }
	head, tail := framed(tag, challengeStyle(), t.Check["title"], t.Check["why"])
	p.opening = fmt.Sprintf(`<div id="guard-challenge" lang="%s" data-state="no-script" data-puzzle="`, tag)
	p.toStatus = `"`
	for _, name := range scriptTexts {
		p.toStatus += fmt.Sprintf(` data-say-%s="%s"`, strings.ReplaceAll(name, "_", "-"), text(name))
	}
	p.toStatus += `><progress aria-label="` + text("progress") + `" value="0" hidden></progress><p role="status"><noscript>`
	p.noScript, p.wait, p.waitWithForm = text("no_script"), phraseOf(t.Check["wait"], "{when}"), phraseOf(t.Check["wait_form"], "{when}")
	// Without JavaScript, the second text is inside a comment. With it, noscript holds raw text, and no
	// comment begins. That tells a blocked script from none, also under a policy that blocks styles.
	p.afterStatus = "<!--</noscript>" + text("blocked") + `<noscript>--></noscript></p><button type="button" hidden></button>`
	p.continueButton = "<noscript><button>" + text("continue") + "</button></noscript>"
	p.closing = `</div><script data-cfasync="false">` + compact(script) + "</script>"
	p.head, p.builtInRest = head, []byte(p.closing+tail)
	return p
}

// AppendChallenge writes the page up to rest, which is shared and may be nil.
// The value of a form's field belongs between the two.
func (l *Language) AppendChallenge(page []byte, c *Challenge) (_, rest []byte) {
	p := &l.challenge
	head := p.head
	if c.Template != nil {
		head = c.Template[0]
	}
	page = strconv.AppendInt(appendAll(page, head, p.opening, c.Puzzle, `" data-difficulty="`), int64(c.Difficulty), 10)
	page = strconv.AppendInt(append(page, `" data-lifetime="`...), int64(c.Lifetime/time.Second), 10)
	page = appendAll(page, `" data-cookie="`, c.Cookie, `" data-domain="`, c.Domain, `" data-then="`, string(c.Then), `" data-note="`)
	page = append(append(page, c.Note...), p.toStatus...)

	refreshes := c.Wait > 0 && c.FormField == "" && (c.Then == Repeat || c.Then == RepeatCrossSite)
	switch {
	case refreshes:
		page = l.appendWhen(page, p.wait, c.Wait)
	case c.Wait > 0 && c.FormField != "":
		page = l.appendWhen(page, p.waitWithForm, c.Wait)
	default:
		page = append(page, p.noScript...)
	}
	page = append(page, p.afterStatus...)
	if refreshes {
		page = strconv.AppendInt(append(page, `<noscript><meta http-equiv="refresh" content="`...), int64((c.Wait+time.Second-1)/time.Second), 10)
		page = append(page, `"></noscript>`...)
	}
	if c.FormField != "" {
		rest = append(rest, `">`...)
		if c.Wait > 0 {
			rest = append(rest, p.continueButton...)
		}
		rest = append(rest, "</form>"...)
		if c.Template != nil {
			rest = appendAll(rest, p.closing, c.Template[1])
		} else {
			rest = append(rest, p.builtInRest...)
		}
		return appendAll(page, `<form method="post"><input type="hidden" name="`, c.FormField, `" value="`), rest
	}
	if c.Template != nil {
		return appendAll(page, p.closing, c.Template[1]), nil
	}
	return page, p.builtInRest
}
