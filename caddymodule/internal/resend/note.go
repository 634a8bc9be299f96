package resend

import (
	"encoding/base64"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A note is a cookie that holds a trace, for one request. It needs no signature, as a client can
// send those headers itself. Its name has a checksum of the address, and a random part, so that
// two tabs on one address do not use up each other's.
const (
	// NotePrefix starts the name of every note.
	NotePrefix = CookiePrefix + "from_"
	// anyAddress is in place of the checksum after a redirect, whose target a browser may spell otherwise than we would.
	anyAddress = "any"
	// longestReferer keeps a note within the 4 KiB of a cookie.
	longestReferer = 1800
	mostNotes      = 16
	redirectTime   = 10 * time.Second
)

var encoding = base64.RawURLEncoding

func appendAddress(name []byte, requestURI string) []byte {
	return strconv.AppendUint(name, uint64(checksum(requestURI)), 16)
}

// AppendNote writes the note for a GET as name=value. requestURI is the one that the client sent.
func AppendNote(note []byte, r *http.Request, requestURI string) []byte {
	t := traceOf(r)
	return t.appendNote(appendAddress(append(note, NotePrefix...), requestURI))
}

// appendNote completes a note that has the first two parts of its name.
func (t *trace) appendNote(note []byte) []byte {
	if len(t.origin)+len(t.referer) > longestReferer {
		t.referer, _, _ = strings.Cut(t.referer, "?")
		t.origin, t.referer = t.origin[:min(len(t.origin), 300)], t.referer[:min(len(t.referer), longestReferer-300)]
	}
	note = append(strconv.AppendUint(append(note, '_'), uint64(rand.Uint32()), 16), '=')
	return encoding.AppendEncode(note, t.appendTo(make([]byte, 0, 256)))
}

// SetNote is the Set-Cookie value that does what the page's script does with a note. A negative time removes it.
func SetNote(note string, secure bool, lasts time.Duration) string {
	name, value, _ := strings.Cut(note, "=")
	cookie := http.Cookie{Name: name, Value: value, Path: "/", MaxAge: int(lasts / time.Second), SameSite: http.SameSiteLaxMode}
	if secure {
		cookie.Name, cookie.Secure, cookie.SameSite, cookie.Partitioned = securePrefix+name, true, http.SameSiteNoneMode, true
	}
	return cookie.String()
}

// Notes are the cookies that a request has used up: notes, or the ticket of a form.
type Notes struct {
	names []string
	// form is set if the request is a sealed form.
	form *delivery
	// onward is set if the browser still takes the request for more trusted than it was.
	onward *trace
}

// RestoreNotes gives a navigation the headers of the request that it repeats, and takes the notes
// out of its cookies. Of several notes, the least trusted counts. It returns nil if there are none.
func RestoreNotes(r *http.Request) *Notes {
	var used Notes
	var traces []trace
	own := string(appendAddress(nil, r.RequestURI))
	for name, pair := range cookiesOf(r) {
		rest, isNote := strings.CutPrefix(strings.TrimPrefix(name, securePrefix), NotePrefix)
		if address, _, _ := strings.Cut(rest, "_"); !isNote || address != own && address != anyAddress {
			continue
		}
		_, value, _ := strings.Cut(pair, "=")
		raw, err := encoding.DecodeString(value)
		t, _, ok := parseTrace(raw)
		if err != nil || !ok {
			continue
		}
		// On HTTPS our own notes have the prefix. A sibling host can set any other, so that only takes trust away.
		if r.TLS != nil && siteOf(r) != unstated && !strings.HasPrefix(name, securePrefix) {
			t.byUser, t.origin, t.referer = false, "", ""
		}
		// A flood of notes must not hide the one that matters, so it takes all trust away.
		if len(traces) == mostNotes {
			traces[0] = trace{withholds: true}
			if siteOf(r) != unstated {
				traces[0].site = crossSite
			}
			break
		}
		used.names, traces = append(used.names, name), append(traces, t)
	}
	if traces == nil {
		return nil
	}
	least := &traces[0]
	for i := range traces {
		t := &traces[i]
		t.withholdCookies(r)
		if t.site > least.site || t.site == least.site && t.withholds && !least.withholds {
			least = t
		}
	}
	if least.site > siteOf(r) || least.site == unstated && least.withholds {
		used.onward = least
	}
	least.restoreFields(r)
	keepCookies(r, func(name string) bool { return !strings.Contains(name, NotePrefix) })
	return &used
}

// Answer removes the notes from the browser, so that the visitor's next request is their own again.
// A redirect gets a new note, since the request that follows it is still the first one's doing.
func (n *Notes) Answer(r *http.Request, status int, header http.Header) {
	if n.form != nil && (status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect) {
		n.form.permitRedirect(header) // the browser will post the sealed form once more
		return
	}
	if location := header.Get("Location"); n.onward != nil && status/100 == 3 && location != "" && leadsToHost(location, r) {
		for _, line := range header["Set-Cookie"] {
			name, _, _ := strings.Cut(line, "=")
			n.onward.allowCookie(strings.TrimSpace(name))
		}
		header.Add("Set-Cookie", SetNote(string(n.onward.appendNote([]byte(NotePrefix+anyAddress))), strings.HasPrefix(n.names[0], securePrefix), redirectTime))
	}
	for _, name := range n.names {
		plain, secure := strings.CutPrefix(name, securePrefix)
		if removal := SetNote(plain, secure, -time.Second); removal != "" {
			header.Add("Set-Cookie", removal)
		}
	}
}
