// Package accesslog reads access logs as a stream of requests in the order in
// which they began. It knows Caddy's own formats and the combined format.
package accesslog

import (
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Record is one logged request. A text that the log does not have is empty.
type Record struct {
	// Start is when the request began, in Unix nanoseconds.
	Start int64
	// Client is the address as the server resolved it, and Peer the socket's.
	Client, Peer, PeerPort   string
	Method, Host, URI, Proto string
	// HasHost tells a request without a host from a log without hosts.
	HasHost bool
	// HasConnection is set if TLS and ServerName were logged.
	HasConnection bool
	TLS           bool
	ServerName    string
	// MayHaveBody is false if the request is known to have had no body.
	MayHaveBody bool
	// User is who signed in.
	User   string
	Status int
	// Refused is set if Status came from a guard policy, not from the site.
	Refused bool

	// logged is the line's own time, and wholeSecond whether it has no fraction.
	logged      int64
	wholeSecond bool
	// size is the length of the line, which the texts above keep in memory.
	size int
	// These are JSON objects. They are decoded late, so waiting records stay small.
	entry, headers, responseHeaders string
	// The two headers of the combined format. userAgent may also repeat the one in headers.
	hasAgent           bool
	userAgent, referer string
}

// EachHeader calls use for the request's headers, as far as they were logged. With
// a canonical name for only, it leaves out the others.
func (r *Record) EachHeader(only string, use func(name string, values []string)) {
	for _, field := range [...][2]string{{"User-Agent", r.userAgent}, {"Referer", r.referer}} {
		if field[1] != "" && only == field[0] {
			use(field[0], []string{field[1]})
			return
		} else if field[1] != "" && only == "" && r.headers == "" {
			use(field[0], []string{field[1]})
		}
	}
	s := scanner{text: r.headers}
	if !s.enter() {
		return
	}
	for name, ok := s.key(); ok; name, ok = s.key() {
		values := s.value().raw
		if only != "" && (len(name) != len(only) || !strings.EqualFold(name, only)) {
			continue
		}
		use(http.CanonicalHeaderKey(name), headerValues(values))
		if only != "" {
			return
		}
	}
}

func headerValues(array string) (texts []string) {
	if text := onlyValue(array); text != "" {
		return []string{text}
	}
	gjson.Parse(array).ForEach(func(_, value gjson.Result) bool {
		texts = append(texts, value.Str)
		return true
	})
	if texts == nil {
		return []string{redacted} // as early versions of Caddy wrote it
	}
	return texts
}

// PlainAgent returns the User-Agent if the log has just one, and it needs no decoding. If not, it returns "".
func (r *Record) PlainAgent() string {
	if r.userAgent == redacted {
		return ""
	}
	return r.userAgent
}

// Challenges returns the response's WWW-Authenticate fields, if they were logged.
func (r *Record) Challenges() (challenges []string) {
	for _, value := range gjson.Get(r.responseHeaders, "Www-Authenticate").Array() {
		challenges = append(challenges, value.Str)
	}
	return challenges
}

// Appended returns the field that log_append has added under a header's name, in any case.
func (r *Record) Appended(name string) (value string, found bool) {
	gjson.Parse(r.entry).ForEach(func(key, field gjson.Result) bool {
		if found = strings.EqualFold(key.Str, name); found {
			value = field.String()
		}
		return !found
	})
	return value, found
}

// Logs reports whether the log would show a header, if the request had it.
func (r *Record) Logs(canonicalName string) bool {
	return r.headers != "" || r.hasAgent && (canonicalName == "User-Agent" || canonicalName == "Referer")
}

const redacted = "REDACTED"

// IsRedacted reports whether the values of a header from [Record.EachHeader] were
// left out of the log.
func IsRedacted(values []string) bool { return slices.Contains(values, redacted) }
