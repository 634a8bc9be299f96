package logwalk

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
)

// Description is a request as an operator describes it.
type Description struct {
	// Client is the client's address. Peer is that of the socket, if it was given.
	Client, Peer string
	Method       string
	// Host may have a port, and URI is the path with its query.
	Host, URI string
	TLS       bool
	// Header has the fields that were given. One without a value is known to be absent.
	Header http.Header
	// Placeholders are named without braces.
	Placeholders map[string]string
	// Body is known only of a case.
	Body string
}

// NewDescription returns one that headers and placeholders can be added to.
func NewDescription() Description {
	return Description{Header: http.Header{}, Placeholders: map[string]string{}}
}

// SetURL returns the URL as it was understood, without any password.
func (d *Description) SetURL(text string) (understood string, err error) {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		// A URL may hold a secret, so the error does not quote it.
		return "", errors.New("it is not an HTTP URL with a host: write one such as https://example.com/path")
	}
	u.User, u.Fragment = nil, ""
	d.Host, d.URI, d.TLS = u.Host, u.RequestURI(), u.Scheme == "https"
	return u.String(), nil
}

// SetMethod takes a method in any case.
func (d *Description) SetMethod(text string) error {
	if d.Method = strings.ToUpper(text); !httpguts.ValidHeaderFieldName(d.Method) {
		return fmt.Errorf("%.40q is not a method: write one such as POST", text)
	}
	return nil
}

// record is the request as a log would have it.
func (d *Description) record() *accesslog.Record {
	record := &accesslog.Record{
		Client: d.Client, Peer: cmp.Or(d.Peer, d.Client), Method: d.Method, Host: d.Host, URI: d.URI, Proto: "HTTP/1.1",
		HasHost: true, HasConnection: true, TLS: d.TLS,
	}
	if d.TLS {
		record.Proto, record.ServerName = "HTTP/2.0", withoutPort(d.Host)
	}
	return record
}

func (s *server) describedVisit(record *accesslog.Record, d *described) *Visit {
	v := s.newVisit(record)
	for name, values := range d.Header {
		if len(values) > 0 && s.receives(name) {
			v.Request.Header[name] = slices.Clone(values)
		}
	}
	v.loadedHeader = anyHeader
	if d.Body != "" {
		v.Request.Body, v.Request.ContentLength = io.NopCloser(strings.NewReader(d.Body)), int64(len(d.Body))
	}
	v.described, d.set = d, map[Need]func(bool) string{}
	for name, value := range d.Placeholders {
		v.replacer().Set(name, value)
	}
	return v
}

// described is what is known of a [Description] at one point of its way.
type described struct {
	Description
	// behindProxy is set if the server trusts proxies, so the peer need not be the client.
	behindProxy bool
	// complete is set for a case, whose request has nothing that the case leaves out.
	complete bool
	// set says, for each header and placeholder that a handler has set, what is lacking to know it.
	set map[Need]func(isInput bool) string
	// cleared are the patterns of the headers that a handler has deleted.
	cleared []string
}

// lacks names the flag that supplies what is missing.
func (d *described) lacks(need Need, isInput bool) string {
	if need.kind == needsHeaderPresence {
		need.kind = needsHeader
	}
	if _, given := d.Placeholders[need.text]; given && need.kind == needsPlaceholder {
		return ""
	}
	if lacking, isSet := d.set[need]; isSet {
		// A value that is mapped from itself must not send this round in circles.
		delete(d.set, need)
		defer func() { d.set[need] = lacking }()
		return lacking(isInput)
	}
	if d.complete && need.kind != needsPlaceholder {
		return ""
	}
	switch need.kind {
	case needsPeer:
		if d.behindProxy && d.Peer == "" {
			return "it reads the address that the connection comes from, which may be a proxy's: give --peer <address>"
		}
	case needsBody:
		if d.Method != http.MethodGet && d.Method != http.MethodHead {
			return "it reads the request's body: give the field with --attribute form:<field>=<value> or json:<path>=<value>"
		}
	case needsHeader:
		if _, given := d.Header[need.text]; isInput && !given && !d.wasCleared(need.text) {
			return giveHeader(need.text)
		}
	case needsPlaceholder:
		// The file matcher's are set on the way, and a variable that nothing set is empty.
		if !strings.HasPrefix(need.text, "http.matchers.file.") && !strings.HasPrefix(need.text, "http.vars.") {
			return d.givePlaceholder(need.text)
		}
	}
	return ""
}

// wasCleared follows the three forms of wildcard that Caddy's headers handler has.
func (d *described) wasCleared(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(d.cleared, func(pattern string) bool {
		rest, anyStart := strings.CutPrefix(strings.ToLower(pattern), "*")
		text, anyEnd := strings.CutSuffix(rest, "*")
		switch {
		case anyStart && anyEnd:
			return strings.Contains(name, text)
		case anyStart:
			return strings.HasSuffix(name, text)
		case anyEnd:
			return strings.HasPrefix(name, text)
		}
		return name == text
	})
}

func giveHeader(name string) string {
	return fmt.Sprintf("it needs the %s header: give --header '%[1]s: <value>', or '%[1]s:' if the client sends none", name)
}

func (d *described) givePlaceholder(name string) string {
	if d.complete {
		return fmt.Sprintf("it needs {%s}: add `placeholders: {%[1]s: <value>}` to the case", name)
	}
	return fmt.Sprintf("it needs {%s}: give --attribute '{%[1]s}=<value>'", name)
}

// setFrom records that a handler has just set something from these sources.
func (v *Visit) setFrom(target Need, sources []Need) {
	forMatchers, forPolicies := v.Lacks(sources...), v.LacksInput(sources...)
	v.described.set[target] = func(isInput bool) string {
		if isInput {
			return forPolicies
		}
		return forMatchers
	}
}

// setUnknown records that a handler may have set something, to a value that is not known.
func (v *Visit) setUnknown(target Need, why string) {
	v.described.set[target] = func(bool) string { return why }
}
