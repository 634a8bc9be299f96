// Package resend makes the request that a challenge page repeats look like the one that got the page.
//
// To a browser, the repeated request is the site's own doing, even if another site had sent the
// first. An upstream would then trust a stranger's link or form as it does its own. So the page
// is given a trace of the first request, and brings it back: in a cookie for a GET (note.go), and
// sealed together with the body for a post (form.go). The server keeps nothing in between.
package resend

import (
	"encoding/binary"
	"hash/fnv"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/internal/version"
)

// site is a value of Sec-Fetch-Site. A later one is less trusted.
type site uint8

const (
	// unstated is that of plain HTTP, where browsers send no Sec-Fetch fields.
	unstated site = iota
	sameOrigin
	typed
	sameSite
	crossSite
)

var siteNames = [...]string{"", "same-origin", "none", "same-site", "cross-site"}

const siteField, userField = "Sec-Fetch-Site", "Sec-Fetch-User"

// field takes a name in its canonical form.
func field(r *http.Request, name string) string {
	if values := r.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func setField(r *http.Request, name, value string) {
	if value == "" {
		delete(r.Header, name)
	} else {
		r.Header[name] = []string{value}
	}
}

func siteOf(r *http.Request) site {
	if i := slices.Index(siteNames[:], field(r, siteField)); i >= 0 {
		return site(i)
	}
	return crossSite
}

// IsCrossSite reports a request that the browser says another site has sent.
func IsCrossSite(r *http.Request) bool { return siteOf(r) == crossSite }

// IsOwn reports a request that one of the origin's own pages has sent.
func IsOwn(r *http.Request) bool {
	if from := siteOf(r); from != unstated {
		return from == sameOrigin
	}
	page := field(r, "Origin")
	if page == "" {
		page = field(r, "Referer")
	}
	_, rest, _ := strings.Cut(page, "://")
	host, _, _ := strings.Cut(rest, "/")
	return host != "" && strings.EqualFold(host, r.Host)
}

// trace is what a request's headers say of how it came about.
type trace struct {
	site   site
	byUser bool
	// withholds is set if the browser may have kept SameSite cookies back. Then cookies
	// has a checksum, of four bytes, of the name of each cookie that it did send.
	withholds                    bool
	cookies                      []byte
	origin, referer, contentType string
}

const (
	siteBits, byUserBit, withholdsBit = 0x07, 0x10, 0x20
	// mostCookies is what a browser keeps for one site. Leaving out more only takes trust away.
	mostCookies = 180
)

func traceOf(r *http.Request) trace {
	t := trace{site: siteOf(r), byUser: field(r, userField) != "", origin: field(r, "Origin"), referer: field(r, "Referer")}
	if t.withholds = t.site == crossSite || t.site == unstated && !IsOwn(r); t.withholds {
		for name := range cookiesOf(r) {
			t.allowCookie(name)
		}
	}
	return t
}

func checksum(text string) uint32 {
	sum := fnv.New32a() // unlike crc32, it leaves the text on the stack
	_, _ = sum.Write([]byte(text))
	return sum.Sum32()
}

func (t *trace) allowCookie(name string) {
	if len(t.cookies) < 4*mostCookies && !isOurs(name) {
		t.cookies = binary.BigEndian.AppendUint32(t.cookies, checksum(name))
	}
}

func appendText[T string | []byte](raw []byte, text T) []byte {
	return append(binary.AppendUvarint(raw, uint64(len(text))), text...)
}

func (t *trace) appendTo(raw []byte) []byte {
	flags := byte(t.site)
	if t.byUser {
		flags |= byUserBit
	}
	if t.withholds {
		flags |= withholdsBit
	}
	raw = appendText(append(raw, version.ChallengeTrace, flags), t.cookies)
	return appendText(appendText(appendText(raw, t.origin), t.referer), t.contentType)
}

// parseTrace also returns what follows the trace.
func parseTrace(raw []byte) (t trace, rest []byte, ok bool) {
	if len(raw) < 2 || raw[0] != version.ChallengeTrace || site(raw[1]&siteBits) > crossSite {
		return t, nil, false
	}
	t.site, t.byUser, t.withholds, rest = site(raw[1]&siteBits), raw[1]&byUserBit != 0, raw[1]&withholdsBit != 0, raw[2:]
	var texts [4][]byte
	for i := range texts {
		length, n := binary.Uvarint(rest)
		if n <= 0 || length > uint64(len(rest)-n) {
			return t, nil, false
		}
		texts[i], rest = slices.Clip(rest[n:][:length]), rest[n:][length:]
	}
	t.cookies, t.origin, t.referer, t.contentType = texts[0], string(texts[1]), string(texts[2]), string(texts[3])
	return t, rest, len(t.cookies)%4 == 0 && httpguts.ValidHeaderFieldValue(t.origin+t.referer+t.contentType)
}

// restoreFields never makes the request's Sec-Fetch-Site more trusted than the browser has said.
func (t *trace) restoreFields(r *http.Request) {
	if siteOf(r) > t.site {
		return
	}
	from, user := t.site, ""
	// A browser that states nothing may be on any site, so no trace can vouch for it.
	if siteOf(r) == unstated && from != crossSite {
		from = unstated
	} else if t.byUser {
		user = "?1"
	}
	setField(r, siteField, siteNames[from])
	setField(r, userField, user)
	setField(r, "Origin", t.origin)
	setField(r, "Referer", t.referer)
}

// withholdCookies removes the cookies that the first request came without. If a name comes
// more often than it did, nothing tells which of them is new, so all of them go.
func (t *trace) withholdCookies(r *http.Request) {
	if !t.withholds {
		return
	}
	allowed := map[uint32]int{}
	for sum := range slices.Chunk(t.cookies, 4) {
		allowed[binary.BigEndian.Uint32(sum)]++
	}
	for name := range cookiesOf(r) {
		allowed[checksum(name)]--
	}
	keepCookies(r, func(name string) bool { return isOurs(name) || allowed[checksum(name)] >= 0 })
}

// CookiePrefix is in the name of every cookie of ours, after any prefix of the browser's.
const CookiePrefix = "caddy_guard_"

const securePrefix = "__Host-"

func isOurs(name string) bool {
	return strings.HasPrefix(strings.TrimPrefix(strings.TrimPrefix(name, securePrefix), "__Secure-"), CookiePrefix)
}

// cookiesOf yields each cookie's name, and the whole pair as it was sent. net/http would drop those that it finds malformed.
func cookiesOf(r *http.Request) iter.Seq2[string, string] {
	return func(yield func(name, pair string) bool) {
		for _, line := range r.Header["Cookie"] {
			for pair := range strings.SplitSeq(line, ";") {
				pair = strings.TrimSpace(pair)
				if name, _, _ := strings.Cut(pair, "="); pair != "" && !yield(name, pair) {
					return
				}
			}
		}
	}
}

func keepCookies(r *http.Request, keep func(name string) bool) {
	var kept []string
	for name, pair := range cookiesOf(r) {
		if keep(name) {
			kept = append(kept, pair)
		}
	}
	setField(r, "Cookie", strings.Join(kept, "; "))
}

// leadsToHost reports whether a Location stays on the request's host.
func leadsToHost(location string, r *http.Request) bool {
	target, err := url.Parse(location)
	return err != nil || target.Host == "" || strings.EqualFold(target.Hostname(), (&url.URL{Host: r.Host}).Hostname())
}
