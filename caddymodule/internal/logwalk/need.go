package logwalk

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
)

// Need is a part of a request that something reads, and that a log may lack.
type Need struct {
	kind needKind
	// text is a header's canonical name, a placeholder's name, or why the need is never met.
	text string
}

type needKind uint8

const (
	needsNothing needKind = iota
	needsHost
	needsMethod
	needsURI
	needsConnection
	needsBody
	needsHeader
	// needsHeaderPresence is met by a header whose value is redacted.
	needsHeaderPresence
	// needsPeer is the socket's address, needsPlaceholder a placeholder that a
	// handler sets, and needsDisk the server's files.
	needsPeer
	needsPlaceholder
	needsDisk
	neverMet
)

// userID is the placeholder of who signed in.
const userID = "http.auth.user.id"

// anyHeader stands for a header whose name is not known.
const anyHeader = "*"

// The needs that have no name.
var (
	Host       = Need{kind: needsHost}
	Method     = Need{kind: needsMethod}
	URI        = Need{kind: needsURI}
	Body       = Need{kind: needsBody}
	connection = Need{kind: needsConnection}
	Peer       = Need{kind: needsPeer}
)

// Header is the need for a header's value.
func Header(name string) Need {
	if name = http.CanonicalHeaderKey(name); name == "Host" {
		return Host
	}
	return Need{needsHeader, name}
}

func never(format, name string) Need { return Need{neverMet, fmt.Sprintf(format, name)} }

// placeholderNeeds lists, by the start of their names, the placeholders that a
// log can give. The first that fits counts.
var placeholderNeeds = []struct {
	prefix string
	need   Need
}{
	{"http.vars.client_ip", Need{}},
	{"http.vars.trusted_proxy", Need{}},
	{"http.request.remote.host", Peer},
	{"http.request.remote", connection},
	{"http.request.host", Host},
	{"http.request.port", Host},
	{"http.request.method", Method},
	{"http.request.orig_method", Method},
	{"http.request.uri", URI},
	{"http.request.orig_uri", URI},
	{"http.request.cookie.", Header("Cookie")},
	{"http.request.body", Body},
	{"http.request.scheme", connection},
	{"http.request.proto", connection},
	{"http.request.tls.server_name", connection},
	{"http.regexp.", Need{}},
	{"guard.", Need{}},
	{"env.", Need{}},
	{"system.", Need{}},
}

// Placeholder is the need for a placeholder, named without braces.
func Placeholder(name string) Need {
	if header, ok := strings.CutPrefix(name, "http.request.header."); ok {
		return Header(header)
	}
	for _, known := range placeholderNeeds {
		if strings.HasPrefix(name, known.prefix) {
			return known.need
		}
	}
	return Need{needsPlaceholder, name}
}

var placeholderPattern = regexp.MustCompile(`\{[A-Za-z_][\w./,:-]*\}`)

// Placeholders returns the needs of all placeholders in a text.
func Placeholders(text string) []Need {
	var needs []Need
	for _, braced := range placeholderPattern.FindAllString(text, -1) {
		needs = append(needs, Placeholder(braced[1:len(braced)-1]))
	}
	return needs
}

// Lacks says why one of the needs is not met for this request, or returns "".
// The text depends on the config, never on what a client sent.
func (v *Visit) Lacks(needs ...Need) string {
	for _, need := range needs {
		if why := v.lacks(need, false); why != "" {
			return why
		}
	}
	return ""
}

// LacksInput is [Visit.Lacks] for what a policy counts or judges by. A route's
// matcher takes a header that an operator left out as absent, but a verdict on
// that ground would be about some other client.
func (v *Visit) LacksInput(needs ...Need) string {
	for _, need := range needs {
		if why := v.lacks(need, true); why != "" {
			return why
		}
	}
	return ""
}

func (v *Visit) lacks(need Need, isInput bool) string {
	switch {
	case need.kind == needsMethod:
		return v.methodUnknown
	case need.kind == needsURI:
		return v.uriUnknown
	case need.kind == neverMet:
		return need.text
	case v.described != nil:
		return v.described.lacks(need, isInput)
	}
	return v.logLacks(need)
}

func (v *Visit) logLacks(need Need) string {
	switch need.kind {
	case needsHost:
		if !v.Record.HasHost {
			return "the log has no host: give it with --host"
		}
		if slices.Contains(v.changedHeaders, "Host") {
			return "a handler before it changes the host"
		}
	case needsConnection:
		if !v.Record.HasConnection {
			return "the combined format does not describe the connection"
		}
	case needsBody:
		if v.Record.MayHaveBody {
			return "request bodies are not logged"
		}
	case needsHeader, needsHeaderPresence:
		return v.lacksHeader(need)
	case needsPlaceholder:
		if need.text != userID {
			return "the placeholder {" + need.text + "} is not in the log"
		}
		if v.userUnknown {
			return "the log does not show who signed in"
		}
	case needsDisk:
		return "the file matcher looks at the server's disk"
	}
	return ""
}

func (v *Visit) lacksHeader(need Need) string {
	name := need.text
	v.loadHeader(name)
	switch logged, copied := v.copied[name]; {
	case copied && !logged:
		return fmt.Sprintf("forward_auth sets the %s header, and the log lacks it: add `log_append %[1]s {header.%[1]s}` to the site", name)
	case copied && !slices.Contains(v.changedHeaders, name) && !accesslog.IsRedacted(v.Request.Header[name]):
	case name == anyHeader && !v.Record.Logs(name):
		return "the log does not have the request's headers"
	case !v.Record.Logs(name):
		return "the log does not have the " + name + " header"
	case slices.ContainsFunc(v.changedHeaders, func(changed string) bool {
		return changed == name || name == anyHeader || strings.Contains(changed, "*")
	}):
		return "a handler before it changes the request's headers"
	case need.kind == needsHeader && accesslog.IsRedacted(v.Request.Header[name]):
		return "the " + name + " header is redacted in the log"
	}
	return ""
}
