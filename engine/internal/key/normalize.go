package key

import (
	"encoding/hex"
	"strings"
	"unicode"

	"golang.org/x/text/cases"

	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

// Normalize makes the spellings of one value equal. Counts and bans are stored under the
// hash of what it returns, so it leaves the usual spelling of a value as it is.
func Normalize(a *Attribute, value string) string {
	switch a.Kind {
	case AttributeHost, AttributeSNI:
		return foldHost(value)
	case AttributeMethod:
		return strings.ToUpper(value)
	case AttributePath:
		return foldPath(value)
	case AttributeHeader:
		if a.Name == "Authorization" || a.Name == "Proxy-Authorization" {
			return foldCredentials(value)
		}
	case AttributeCookie:
		return dropNeedlessEscapes(value)
	case AttributeForm, AttributeJSON:
		return cases.Fold().String(strings.TrimFunc(value, invisible))
	case AttributePlaceholder:
		return foldPlaceholder(a.Name, value)
	}
	return value
}

// Normalize is for a transport, which must tell one value in two spellings from two values.
func (a *Attribute) Normalize(value string) string { return Normalize(a, value) }

// NormalizeGiven is [Normalize] for a value that an operator gives. A zone's key is
// otherwise normalized by the transport, one placeholder at a time.
func NormalizeGiven(a *Attribute, value string) string {
	if a.zoneKey != nil {
		a = a.zoneKey
	}
	return Normalize(a, value)
}

// invisible covers what any language's trim removes: Java's and PHP's also take
// control characters, and JavaScript's a byte order mark.
func invisible(c rune) bool { return unicode.In(c, unicode.White_Space, unicode.Cc, unicode.Cf) }

func foldHost(host string) string { return strings.TrimRight(strings.ToLower(host), ".") }

func foldPath(path string) string {
	path = urlpath.Fold(path)
	if len(path) > 1 {
		return strings.TrimSuffix(path, "/")
	}
	return path
}

// foldPlaceholder is for the placeholders that have a part of the host or the path.
func foldPlaceholder(name, value string) string {
	switch name {
	case "http.request.tls.server_name", "l4.tls.server_name", "l4.quic.tls.server_name":
		return foldHost(value)
	case "http.request.hostport":
		colon := strings.LastIndexByte(value, ':')
		if colon <= strings.LastIndexByte(value, ']') {
			return foldHost(value)
		}
		if host, port := foldHost(value[:colon]), strings.TrimLeft(value[colon+1:], "0"); host != value[:colon] || port != value[colon+1:] {
			return host + ":" + port
		}
		return value
	case "http.request.orig_uri.path":
		return foldPath(value)
	case "http.request.uri", "http.request.orig_uri":
		path, _, _ := strings.Cut(value, "?")
		if folded := foldPath(path); folded != path {
			return folded + value[len(path):]
		}
		return value
	}
	if urlpath.IsPlaceholder(name) && !strings.HasSuffix(name, "_escaped") {
		return strings.ToLower(value)
	}
	return value
}

// dropNeedlessEscapes decodes the escapes that no server writes in a cookie, but most would read.
func dropNeedlessEscapes(value string) string {
	var plain strings.Builder
	copied := 0
	for i := 0; i+2 < len(value); i++ {
		if value[i] != '%' {
			continue
		}
		var octet [1]byte
		if _, err := hex.Decode(octet[:], []byte(value[i+1:i+3])); err == nil && isUnreserved(octet[0]) {
			plain.WriteString(value[copied:i])
			plain.WriteByte(octet[0])
			copied = i + 3
		}
	}
	if copied == 0 {
		return value
	}
	return plain.String() + value[copied:]
}

func isAlphanumeric(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' }

func isUnreserved(c byte) bool {
	return isAlphanumeric(c) || c == '-' || c == '.' || c == '_' || c == '~'
}
