package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddyguard/caddy-guard/engine/internal/bounded"
)

const (
	maxRedirects = 10
	// silence is how long a publisher may send nothing. Beyond that, a download
	// must keep up slowestRate and end within longestDownload.
	silence         = 20 * time.Second
	slowestRate     = 16 << 10 // bytes a second
	longestDownload = 10 * time.Minute
	longestWait     = 24 * time.Hour // that Retry-After may ask for
)

// Network is how requests leave the process.
type Network struct {
	Transport http.RoundTripper
	Resolver  *net.Resolver
}

var systemNetwork = Network{
	Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxResponseHeaderBytes: 256 << 10,
		// A run of downloads from one publisher shares its connections, and none stays open after it.
		MaxIdleConnsPerHost: 8, IdleConnTimeout: 500 * time.Millisecond, HTTP2: &http.HTTP2Config{SendPingTimeout: silence},
	},
	// Without StrictErrors, a timeout for one family would pass as a shorter answer.
	Resolver: &net.Resolver{StrictErrors: true},
}

var (
	errTooSlow = errors.New("the answer did not come in time")
	errNoRoom  = errors.New("the answer grew by over a quarter between two requests")
)

// answer is what a publisher said, or as much of it as is known after an error.
type answer struct {
	status             int
	body               []byte // nil if there was no room for it
	size               int64
	etag, lastModified string
	retryAfter         time.Time
}

func (j *Job) get(ctx context.Context, have Copy, now time.Time) (answer, error) {
	if j.host != "" {
		return j.lookUp(ctx, have)
	}
	from, room := j.urlAt(now), roomFor(have.Size)
	a, err := j.download(ctx, from, have, room, now)
	// A new month's file may be days late.
	if a.status == http.StatusNotFound && strings.Contains(j.url, month) {
		from = j.urlAt(now.UTC().AddDate(0, 0, -now.UTC().Day()))
		a, err = j.download(ctx, from, have, room, now)
	}
	// The answer was only counted, and is now known to have an end.
	if errors.Is(err, errNoRoom) {
		return j.download(ctx, from, have, roomFor(a.size), now)
	}
	return a, err
}

// roomFor is how much to keep of an answer that states no length, given the size of an earlier one.
func roomFor(earlier int64) int64 { return max(bounded.UsualRoom, earlier+earlier/4) }

func (j *Job) lookUp(ctx context.Context, have Copy) (a answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	addrs, err := j.network().Resolver.LookupNetIP(ctx, "ip", j.host)
	// A name that has been deleted must not keep its addresses for ever, so that counts as an answer.
	if cause, ok := errors.AsType[*net.DNSError](err); ok && cause.IsNotFound && have.Sum != "" && have.Sum != checksum(nil) {
		return a, nil
	}
	if err != nil {
		return a, fmt.Errorf("%w; check the name", withoutAddresses(err))
	}
	addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return addr.Unmap().IsUnspecified() })
	if len(addrs) == 0 {
		return a, errors.New("the name's only address is 0.0.0.0 or ::; check whether your resolver blocks it")
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	for _, addr := range addrs {
		a.body = append(addr.Unmap().AppendTo(a.body), '\n')
	}
	return a, nil
}

func (j *Job) download(ctx context.Context, from *url.URL, have Copy, room int64, now time.Time) (a answer, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(silence, func() { cancel(errTooSlow) })
	defer timer.Stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	response, err := j.follow(ctx, from, have)
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	a = answer{status: response.StatusCode, etag: response.Header.Get("ETag"), lastModified: response.Header.Get("Last-Modified")}
	switch {
	case a.status == http.StatusNotModified && have.ETag+have.LastModified != "":
		return a, nil
	case a.status != http.StatusOK:
		a.retryAfter = retryAfter(response.Header.Get("Retry-After"), now)
		return a, badStatus(a.status)
	case response.ContentLength > j.MaxBytes:
		return a, j.tooLarge()
	case response.ContentLength >= 0:
		room = response.ContentLength
	}
	timer.Reset(silence)
	a.body, a.size, err = bounded.Read(&pacedBody{body: response.Body, timer: timer, start: time.Now()}, room, j.MaxBytes)
	// Only the end of the connection ends such a body, so a cut does not show as an error.
	unframed := response.ProtoMajor == 1 && response.ContentLength < 0 && len(response.TransferEncoding) == 0 && !response.Uncompressed
	switch {
	case errors.Is(err, bounded.ErrTooLarge):
		return a, j.tooLarge()
	case err != nil:
		return a, fmt.Errorf("the answer was cut off (%w)", withoutAddresses(err))
	case a.size > room:
		return a, errNoRoom
	case len(bytes.TrimSpace(a.body)) == 0:
		return a, errors.New("the answer is empty")
	case unframed && have.EndsLine && !endsLine(a.body) && bytes.IndexByte(a.body, 0) < 0:
		return a, errors.New("the answer was cut off in the middle of a line")
	}
	return a, nil
}

func endsLine(body []byte) bool { return bytes.HasSuffix(body, []byte("\n")) }

func (j *Job) tooLarge() error {
	return fmt.Errorf("the answer is over the limit of %s for this kind of file; check the URL", humanize.IBytes(uint64(j.MaxBytes)))
}

// follow takes redirects itself, because http.Client would pass on our headers
// and the URL as Referer, and would quote URLs in its errors.
func (j *Job) follow(ctx context.Context, first *url.URL, have Copy) (*http.Response, error) {
	at, trusted := first, true
	for range maxRedirects + 1 {
		request := (&http.Request{Method: http.MethodGet, URL: at, Header: http.Header{"User-Agent": {"caddy-guard"}}}).WithContext(ctx)
		if have.ETag != "" {
			request.Header.Set("If-None-Match", have.ETag)
		}
		if have.LastModified != "" {
			request.Header.Set("If-Modified-Since", have.LastModified)
		}
		if trusted = trusted && strings.EqualFold(first.Host, at.Host); trusted {
			if password, _ := first.User.Password(); first.User != nil {
				request.SetBasicAuth(first.User.Username(), password)
			}
			for name, values := range j.header {
				request.Header[name] = values
			}
			request.Host = j.header.Get("Host")
		}
		response, err := j.network().Transport.RoundTrip(request)
		if err != nil {
			return nil, fmt.Errorf("no answer (%w)", withoutAddresses(err))
		}
		if !slices.Contains([]int{301, 302, 303, 307, 308}, response.StatusCode) {
			return response, nil
		}
		response.Body.Close()
		switch next, err := response.Location(); {
		case err != nil || !IsURL(next.String()):
			return nil, errors.New("the publisher redirects to something that is no http or https URL; check the URL")
		case at.Scheme == "https" && next.Scheme != "https":
			return nil, errors.New("the publisher redirects from https to http, where anyone on the way could change the data; use another URL")
		default:
			at = next
		}
	}
	return nil, fmt.Errorf("the publisher redirects more than %d times; check the URL", maxRedirects)
}

// withoutAddresses drops the port numbers that would make one fault a new error each time.
func withoutAddresses(err error) error {
	if cause, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("the DNS lookup failed: %s", strings.TrimSpace(cause.Err[strings.LastIndex(cause.Err, ": ")+1:]))
	}
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause.Err
	}
	return err
}

func badStatus(status int) error {
	var fix string
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		fix = "; check the key in the URL or in url_header"
	case http.StatusNotFound, http.StatusGone:
		fix = "; check the URL"
	case http.StatusTooManyRequests:
		fix = "; lengthen `refresh`, or let the nodes share Caddy's storage"
	}
	return fmt.Errorf("the publisher answered %s%s", strings.TrimSpace(strconv.Itoa(status)+" "+http.StatusText(status)), fix)
}

func retryAfter(header string, now time.Time) time.Time {
	var wait time.Duration
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		wait = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(header); err == nil {
		wait = date.Sub(now)
	}
	if wait <= 0 {
		return time.Time{}
	}
	return now.Add(min(wait, longestWait))
}

// pacedBody moves the download's deadline as its bytes arrive.
type pacedBody struct {
	body  io.Reader
	timer *time.Timer
	start time.Time
	bytes int64
}

func (p *pacedBody) Read(into []byte) (int, error) {
	n, err := p.body.Read(into)
	p.bytes += int64(n)
	earned := min(silence+time.Duration(p.bytes/slowestRate)*time.Second, longestDownload)
	p.timer.Reset(min(silence, earned-time.Since(p.start)))
	return n, err
}
