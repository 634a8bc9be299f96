package engine

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/cases"

	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// AttributeKind says which part of an event an [Attribute] reads.
type AttributeKind uint8

// The kinds of attribute. The engine itself folds case and trims where a
// kind calls for it.
const (
	// AttributeClientIP is answered from [Event.Client], not by the transport.
	AttributeClientIP AttributeKind = iota
	// AttributeHost is the host without a port.
	AttributeHost
	AttributeMethod
	// AttributePath is the cleaned path.
	AttributePath
	// AttributeQueryString is the whole query with its "?", so never empty.
	AttributeQueryString
	AttributeQuery
	// AttributeHeader is the first value of the header with the canonical Name.
	AttributeHeader
	AttributeCookie
	AttributeForm
	AttributeJSON
	AttributeSNI
	AttributeProxyTLV
	// AttributePlaceholder has the placeholder without braces as its Name.
	AttributePlaceholder
	// AttributeProxyHeader is AttributeHeader, but only from a trusted proxy.
	AttributeProxyHeader
	// AttributeHoneypot has a value if a form or JSON body fills the field.
	AttributeHoneypot
	// AttributeZoneKey is the key of the [Zone] with this Name.
	AttributeZoneKey
	// AttributeForwarding is [ForwardingTrusted], [ForwardingIgnored] or empty.
	AttributeForwarding
)

// Attribute is something to read from an event.
type Attribute struct {
	Kind AttributeKind
	Name string
	// TLV is the type of an AttributeProxyTLV.
	TLV uint8
	// MaxBody is the most bytes of a request body to read for it.
	MaxBody int64

	// text is the canonical spelling, which keeps equal values of different
	// attributes in different buckets.
	text string
}

var (
	plainAttributes = map[string]AttributeKind{
		"client_ip": AttributeClientIP, "host": AttributeHost, "method": AttributeMethod,
		"path": AttributePath, "query": AttributeQueryString, "sni": AttributeSNI,
	}
	namedAttributes = map[string]AttributeKind{
		"query": AttributeQuery, "header": AttributeHeader, "cookie": AttributeCookie,
		"form": AttributeForm, "json": AttributeJSON, "proxy_tlv": AttributeProxyTLV,
	}
	attributeForms = []string{
		"client_ip", "host", "method", "path", "query", "query:<name>", "header:<name>", "cookie:<name>",
		"form:<field>", "json:<dotted.path>", "sni", "proxy_tlv:<type>", "{placeholder}",
	}
)

func parseAttribute(text string, maxBody int64) (Attribute, error) {
	if strings.ContainsAny(text, "{}") {
		name := strings.TrimSuffix(strings.TrimPrefix(text, "{"), "}")
		if len(name) != len(text)-2 || name == "" || strings.ContainsAny(name, "{}") {
			return Attribute{}, fmt.Errorf("%q is not one placeholder: write each as its own attribute, such as {a} {b}", text)
		}
		return Attribute{Kind: AttributePlaceholder, Name: name, text: text}, nil
	}
	if kind, ok := plainAttributes[text]; ok {
		return Attribute{Kind: kind, text: text}, nil
	}
	prefix, name, _ := strings.Cut(text, ":")
	kind, ok := namedAttributes[prefix]
	if !ok {
		return Attribute{}, fmt.Errorf("%q is not an attribute: %s", text, suggest.Fix(text, attributeForms))
	}
	if name == "" {
		return Attribute{}, fmt.Errorf("%q needs a name: write %s:<name>", text, prefix)
	}
	attribute := Attribute{Kind: kind, Name: name, MaxBody: maxBody}
	switch kind {
	case AttributeHeader:
		if err := checkHeaderName(name); err != nil {
			return Attribute{}, err
		}
		if attribute.Name = http.CanonicalHeaderKey(name); attribute.Name == "Host" {
			return parseAttribute("host", maxBody) // Go keeps it apart from the other headers
		}
	case AttributeJSON:
		if strings.Contains("."+name+".", "..") {
			return Attribute{}, fmt.Errorf("%q has an empty step: write a path such as json:user.email", text)
		}
	case AttributeProxyTLV:
		digits, base := name, 10
		if hex, ok := strings.CutPrefix(strings.ToLower(name), "0x"); ok {
			digits, base = hex, 16
		}
		number, err := strconv.ParseUint(digits, base, 8)
		if err != nil {
			return Attribute{}, fmt.Errorf("%q is not a TLV type: write 0 to 255, or 0x00 to 0xFF", name)
		}
		attribute.TLV, attribute.Name = uint8(number), strconv.FormatUint(number, 10)
	}
	attribute.text = prefix + ":" + attribute.Name
	return attribute, nil
}

func (a *Attribute) readsBody() bool { return a.Kind == AttributeForm || a.Kind == AttributeJSON }

// mayWait reports whether the client decides how long reading it takes.
func (a *Attribute) mayWait() bool {
	return a.readsBody() || a.Kind == AttributePlaceholder && strings.HasPrefix(a.Name, "http.request.body")
}

func (a *Attribute) readableOn(plane Plane) bool {
	switch a.Kind {
	case AttributeClientIP:
		return true
	case AttributeSNI, AttributeProxyTLV:
		return plane == PlaneStream
	case AttributePlaceholder:
		foreign := [planeCount]string{PlaneHTTP: "l4.", PlaneStream: "http."}[plane]
		return !strings.HasPrefix(a.Name, foreign)
	}
	return plane == PlaneHTTP
}

// normalize makes the spellings of one value equal.
func (a *Attribute) normalize(value string) string {
	switch a.Kind {
	case AttributeHost, AttributeSNI:
		return strings.TrimSuffix(strings.ToLower(value), ".")
	case AttributeForm, AttributeJSON:
		return cases.Fold().String(strings.TrimFunc(value, invisible))
	}
	return value
}

// invisible covers what any language's trim removes: Java's and PHP's also take
// control characters, and JavaScript's a byte order mark.
func invisible(c rune) bool { return unicode.In(c, unicode.White_Space, unicode.Cc, unicode.Cf) }
