package resend

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/budget"
)

// A challenged post goes back to the browser, sealed, and the page posts it as its one field:
//
//	ticket | trace | body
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
	// mostHead bounds the ticket and the trace, and sealRoom what sealing adds.
	mostHead, sealRoom = 16 << 10, 64
	// mostDrained bounds the reading of a body that is not held.
	mostDrained = 256 << 20

	// Each request may read ownBytes. Beyond that it borrows, also for the page that will hold the form.
	ownBytes, sharedBytes, bytesPerByte = 32 << 10, 128 << 20, 3

	urlencoded = "application/x-www-form-urlencoded"
)

var shared = budget.Budget{Size: sharedBytes}

// The ways in which a form that the page has posted cannot be restored.
var (
	ErrNoRoom     = errors.New("too many large forms are being read at once")
	ErrUnreadable = errors.New("the form is damaged, or was sealed under another secret")
)

// Sealer encrypts and authenticates, in place where it can.
type Sealer interface {
	Seal(form []byte) []byte
	Unseal(sealed []byte) ([]byte, error)
}

// Memory is what one request has borrowed for a form.
type Memory struct{ loan budget.Loan }

// MemoryFor must be followed by [Memory.Release].
func MemoryFor(client netip.Addr) *Memory { return &Memory{budget.LoanFor(client)} }

// Release gives the memory back.
func (m *Memory) Release() { shared.TakeBack(&m.loan) }

// appendAll reads up to most bytes in all. It takes memory only as bytes arrive, so that announcing a body costs nothing.
func (m *Memory) appendAll(data []byte, from io.Reader, most int) ([]byte, error) {
	for {
		if len(data)+sealRoom >= cap(data) {
			size := min(max(2*cap(data), 4<<10), most+sealRoom+1)
			if size > ownBytes && !shared.Lend(&m.loan, bytesPerByte*int64(size-cap(data))) {
				return nil, ErrNoRoom
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := from.Read(data[len(data) : cap(data)-sealRoom])
		data = data[:len(data)+n]
		switch {
		case len(data) > most:
			return nil, ErrUnreadable
		case err == io.EOF: // a wrapped EOF is a truncated body
			return data, nil
		case err != nil:
			return nil, ErrUnreadable
		}
	}
}

// isForm reports the types that a browser's form can have.
func isForm(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return slices.Contains([]string{urlencoded, "multipart/form-data", "text/plain"}, strings.ToLower(strings.TrimSpace(mediaType)))
}

// Hold reads a post and seals it. ticket is a cookie, as name=value. sealed is nil for a post that cannot be held.
func (m *Memory) Hold(r *http.Request, sealer Sealer) (sealed, ticket []byte) {
	t, number := traceOf(r), rand.Text()[:ticketLength]
	t.contentType = field(r, "Content-Type")
	head := t.appendTo([]byte(number))
	if r.Header["Expect"] != nil {
		return nil, nil
	}
	if r.ContentLength <= MostForm && len(head) <= mostHead && isForm(t.contentType) && r.Header["Content-Encoding"] == nil {
		// An earlier handler may have used up a part of the body.
		form, err := m.appendAll(slices.Clip(head), r.Body, len(head)+MostForm)
		if err == nil && (r.ContentLength < 0 || r.ContentLength == int64(len(form)-len(head))) {
			return sealer.Seal(form), []byte(ticketPrefix + number + "=1")
		}
	}
	m.Release()
	// Over HTTP/1, a browser shows an error of its own if the connection closes while it is sending.
	if r.ProtoMajor == 1 {
		_, _ = io.CopyN(io.Discard, r.Body, mostDrained)
	}
	return nil, nil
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
func (m *Memory) Restore(r *http.Request, sealer Sealer) (*Notes, error) {
	sealed, err := m.appendAll(nil, base64.NewDecoder(encoding, r.Body), mostHead+MostForm+sealRoom)
	if err != nil {
		return nil, err
	}
	form, err := sealer.Unseal(sealed)
	if err != nil || len(form) < ticketLength {
		return nil, ErrUnreadable
	}
	t, body, ok := parseTrace(form[ticketLength:])
	if !ok {
		return nil, ErrUnreadable
	}
	tickets := ticketsFor(r, string(form[:ticketLength]))
	if !IsOwn(r) && tickets == nil {
		t.site, t.byUser, t.origin, t.referer = max(t.site, siteOf(r)), false, "null", ""
	}
	t.restoreFields(r)
	t.withholdCookies(r)
	keepCookies(r, func(name string) bool { return !strings.Contains(name, ticketPrefix) })
	setField(r, "Content-Type", t.contentType)
	setField(r, "Content-Length", strconv.Itoa(len(body)))
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return &Notes{names: tickets, tickets: true}, nil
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
