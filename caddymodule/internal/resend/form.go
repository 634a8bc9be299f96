package resend

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A challenged post goes back to the browser, sealed, and the page posts it as its one field:
//
//	ticket | expiry | destination | trace | body
//
// The ticket is also the name of a cookie that the page's script sets. Anyone can have a form
// sealed with any trace, so the trace is believed only if the site's own page has sent it.
const (
	// Field is the name of that field.
	Field = CookiePrefix + "form"
	// MostForm is the largest body that is held.
	MostForm = 1 << 20

	ticketPrefix = CookiePrefix + "form_"
	ticketLength = 16
	// mostHead bounds all before the body, and sealRoom what sealing adds.
	mostHead, sealRoom = 16 << 10, 64
	// mostDrained bounds the reading of a body that is not held.
	mostDrained = 256 << 20

	// formLasts allows for the wait of without_script, and for a tab that the browser has put to sleep.
	formLasts = 2 * time.Hour
	// The expiry is in Unix seconds.
	expiryAt, destinationAt, traceAt = ticketLength, expiryAt + 8, destinationAt + len(destination{})

	urlencoded = "application/x-www-form-urlencoded"
)

// The ways in which a form that the page has posted cannot be restored.
var (
	ErrNoRoom     = errors.New("too many large forms are being read at once")
	ErrUnreadable = errors.New("the form is damaged or too old, or was sealed for another address or under another secret")
)

// Sealer encrypts and authenticates, in place where it can.
type Sealer interface {
	Seal(form []byte) []byte
	Unseal(sealed []byte) ([]byte, error)
}

// isForm reports the types that a browser's form can have.
func isForm(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return slices.Contains([]string{urlencoded, "multipart/form-data", "text/plain"}, strings.ToLower(strings.TrimSpace(mediaType)))
}

// Hold reads a post and seals it. It returns nil for a post that cannot be held.
func (m *Memory) Hold(r *http.Request, sealer Sealer) *Sealed {
	if r.Header["Expect"] != nil {
		return nil
	}
	t, number, to := traceOf(r), rand.Text()[:ticketLength], destinationOf(addressOf(r))
	t.contentType = field(r, "Content-Type")
	head := t.appendTo(slices.Concat([]byte(number), make([]byte, destinationAt-expiryAt), to[:]))
	sealed := &Sealed{Ticket: []byte(ticketPrefix + number + "=1"), memory: m}
	seal := func(form []byte) ([]byte, error) {
		// An earlier handler may have used up a part of the body.
		if r.ContentLength >= 0 && r.ContentLength != int64(len(form)-len(head)) {
			return nil, ErrUnreadable
		}
		binary.BigEndian.PutUint64(form[expiryAt:], uint64(time.Now().Add(formLasts).Unix()))
		form = sealer.Seal(form)
		sealed.Length = encoding.EncodedLen(len(form))
		return form, nil
	}
	fits := r.ContentLength <= MostForm && len(head) <= mostHead && isForm(t.contentType) && r.Header["Content-Encoding"] == nil
	if fits && m.fill(head, r.Body, MostForm) == nil && m.edit(seal) == nil {
		return sealed
	}
	// Over HTTP/1, a browser shows an error of its own if the connection closes while it is sending.
	if r.ProtoMajor == 1 {
		_, _ = io.CopyN(io.Discard, r.Body, mostDrained)
	}
	return nil
}

// peeked replays the start of a body, and the failure that ended it, if one did.
type peeked struct {
	io.ReadCloser
	start []byte
	err   error
}

func (p *peeked) Read(data []byte) (int, error) {
	if len(p.start) > 0 {
		n := copy(data, p.start)
		p.start = p.start[n:]
		return n, nil
	}
	if p.err != nil {
		return 0, p.err
	}
	return p.ReadCloser.Read(data)
}

// IsSealed reports whether a browser's post is that of a challenge page. It reads only as long as
// the body starts like one, and leaves any other body whole. After true, [Memory.Restore] must follow.
func IsSealed(r *http.Request) bool {
	const start = Field + "="
	if field(r, "Content-Type") != urlencoded || r.Header["Expect"] != nil || r.ContentLength >= 0 && r.ContentLength <= int64(len(start)) {
		return false
	}
	body := &peeked{ReadCloser: r.Body, start: make([]byte, 0, len(start))}
	for body.err == nil && strings.HasPrefix(start, string(body.start)) {
		if len(body.start) == len(start) {
			return true
		}
		var n int
		n, body.err = r.Body.Read(body.start[len(body.start):len(start)])
		body.start = body.start[:len(body.start)+n]
	}
	r.Body = body
	return false
}

// Restore turns the post of a challenge page into the post that it held.
func (m *Memory) Restore(r *http.Request, sealer Sealer) (notes *Notes, err error) {
	if err := m.fill(nil, base64.NewDecoder(encoding, r.Body), mostHead+MostForm+sealRoom); err != nil {
		return nil, err
	}
	// From here on, a recall would cut the body off on its way to the upstream.
	shared.SetRecallable(&m.loan, false)
	err = m.edit(func(sealed []byte) (body []byte, err error) {
		if notes, body = open(r, sealed, sealer); notes == nil {
			return nil, ErrUnreadable
		}
		setField(r, "Content-Length", strconv.Itoa(len(body)))
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(m), int64(len(body)), nil
		return body, nil
	})
	return notes, err
}

// open gives the request the headers of a sealed form. It returns nil if the form is not for this request.
func open(r *http.Request, sealed []byte, sealer Sealer) (_ *Notes, body []byte) {
	form, err := sealer.Unseal(sealed)
	if err != nil || len(form) < traceAt || time.Now().Unix() > int64(binary.BigEndian.Uint64(form[expiryAt:])) {
		return nil, nil
	}
	d := &delivery{number: string(form[:ticketLength]), address: addressOf(r), sealer: sealer, secure: r.TLS != nil || siteOf(r) != unstated}
	permits := d.permitIn(r)
	t, body, ok := parseTrace(form[traceAt:])
	if !ok || permits == nil && destination(form[destinationAt:traceAt]) != destinationOf(d.address) {
		return nil, nil
	}
	tickets := ticketsFor(r, d.number)
	if !IsOwn(r) && tickets == nil {
		t.site, t.byUser, t.origin, t.referer = max(t.site, siteOf(r)), false, "null", ""
	}
	t.restoreFields(r)
	t.withholdCookies(r)
	keepCookies(r, func(name string) bool { return !strings.Contains(name, ticketPrefix) })
	setField(r, "Content-Type", t.contentType)
	return &Notes{names: append(tickets, permits...), form: d}, body
}

// ticketsFor wants the prefix on HTTPS, since a sibling host can set any other cookie.
func ticketsFor(r *http.Request, number string) []string {
	for name := range cookiesOf(r) {
		if name == securePrefix+ticketPrefix+number || name == ticketPrefix+number && siteOf(r) == unstated {
			return []string{name}
		}
	}
	return nil
}
