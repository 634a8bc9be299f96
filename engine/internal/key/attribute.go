package key

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// AttributeKind says which part of an event an [Attribute] reads.
type AttributeKind uint8

// The kinds of attribute. A transport gives each value as it was sent, and [Normalize] folds it.
const (
	// AttributeClientIP is answered from the event's address, not by the transport.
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
	// AttributeZoneKey is the key of the zone with this Name.
	AttributeZoneKey
	// AttributeForwarding is "trusted", "ignored" or empty.
	AttributeForwarding
	// AttributeCookies is every Cookie header, joined with semicolons.
	AttributeCookies
	// AttributeRemoteAddress is Caddy's remote address, with or without a port.
	AttributeRemoteAddress
	// AttributeForwardedFor has a line for each header that names hops beyond the client,
	// with commas between them and the nearest last.
	AttributeForwardedFor
	// AttributePlainPath is the path before any rewrite. It is empty if upstreams could read it in more than one way.
	AttributePlainPath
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
	// zoneKey is the placeholder that is the whole key of a zone, if there is one.
	zoneKey *Attribute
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
	plainPlaceholders = map[string]AttributeKind{
		"http.request.host": AttributeHost, "http.request.method": AttributeMethod, "http.request.uri.path": AttributePath,
	}
	attributeForms = []string{
		"client_ip", "host", "method", "path", "query", "query:<name>", "header:<name>", "cookie:<name>",
		"form:<field>", "json:<dotted.path>", "sni", "proxy_tlv:<type>", "{placeholder}",
	}
)

// ParseAttribute reads an attribute as a key spells it.
func ParseAttribute(text string, maxBody int64) (Attribute, error) {
	if strings.ContainsAny(text, "{}") {
		name := strings.TrimSuffix(strings.TrimPrefix(text, "{"), "}")
		if len(name) != len(text)-2 || name == "" || strings.ContainsAny(name, "{}") {
			return Attribute{}, fmt.Errorf("%q is not one placeholder: write each as its own attribute, such as {a} {b}", text)
		}
		return OfPlaceholder(name), nil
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
		if err := setting.CheckHeaderName(name); err != nil {
			return Attribute{}, err
		}
		if attribute.Name = http.CanonicalHeaderKey(name); attribute.Name == "Host" {
			return ParseAttribute("host", maxBody) // Go keeps it apart from the other headers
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

// OfPlaceholder takes a name without braces. A placeholder for something that has an
// attribute of its own is read as that attribute, but keeps its text and so its buckets.
func OfPlaceholder(name string) Attribute {
	a := Attribute{Kind: AttributePlaceholder, Name: name, text: "{" + name + "}"}
	if kind, ok := plainPlaceholders[name]; ok {
		a.Kind, a.Name = kind, ""
	} else if header, ok := strings.CutPrefix(name, "http.request.header."); ok {
		a.Kind, a.Name = AttributeHeader, http.CanonicalHeaderKey(header)
	} else if cookie, ok := strings.CutPrefix(name, "http.request.cookie."); ok {
		a.Kind, a.Name = AttributeCookie, cookie
	} else if parameter, ok := strings.CutPrefix(name, "http.request.uri.query."); ok {
		a.Kind, a.Name = AttributeQuery, parameter
	}
	return a
}

// IsCounted reports whether a limiter's config names the attribute. A transport then
// answers [ErrRepeated] or [Several] where it would otherwise give the first value.
func (a *Attribute) IsCounted() bool { return a.text != "" }

// String is the canonical spelling.
func (a *Attribute) String() string { return a.text }

// ReadsBody reports whether the attribute is a field of the request's body.
func ReadsBody(a *Attribute) bool { return a.Kind == AttributeForm || a.Kind == AttributeJSON }

// MayWait reports whether the client decides how long reading it takes.
func MayWait(a *Attribute) bool {
	return ReadsBody(a) || a.Kind == AttributePlaceholder && strings.HasPrefix(a.Name, "http.request.body")
}

// Attributes reads the rest of an event on demand.
type Attributes interface {
	// Attribute returns "" for an attribute that has no value.
	Attribute(*Attribute) (string, error)
}

// ErrUnknownPlaceholder is from [Attributes] that do not know a placeholder.
var ErrUnknownPlaceholder = errors.New("unknown placeholder")

// The attributes that describe a request. Readers may compare the pointers.
var (
	UserAgent = &Attribute{Kind: AttributeHeader, Name: "User-Agent"}
	Host      = &Attribute{Kind: AttributeHost}
	Method    = &Attribute{Kind: AttributeMethod}
	Path      = &Attribute{Kind: AttributePath}
	Cookies   = &Attribute{Kind: AttributeCookies, Name: "Cookie"}
)

// Read is from.Attribute, where a nil from has no values, and the first of [Several] is taken.
func Read(from Attributes, a *Attribute) (string, error) {
	if from == nil {
		return "", nil
	}
	value, err := from.Attribute(a)
	if _, several := errors.AsType[Several](err); several {
		err = nil
	}
	return value, err
}

// Name identifies the value that an attribute reads, however it is spelled.
type Name struct {
	Kind AttributeKind
	name string
}

// NameOf is the same for a header however much of it is read or trusted.
func NameOf(a *Attribute) Name {
	if a.Kind == AttributeProxyHeader || a.Kind == AttributeCookies {
		return Name{AttributeHeader, a.Name}
	}
	return Name{a.Kind, a.Name}
}

// addressPlaceholders are those whose value is the client's address, as a rule.
var addressPlaceholders = []string{"http.vars.client_ip", "http.request.remote.host"}

// IsAddress reports whether the attribute's value is the client's address.
func IsAddress(a Attribute) bool {
	return a.Kind == AttributeClientIP || a.Kind == AttributePlaceholder && slices.Contains(addressPlaceholders, a.Name)
}
