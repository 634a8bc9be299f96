package key

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/cases"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// AttributeKind says which part of an event an [Attribute] reads.
type AttributeKind uint8

// The kinds of attribute. The engine, which exports them, describes each.
const (
	AttributeClientIP AttributeKind = iota
	AttributeHost
	AttributeMethod
	AttributePath
	AttributeQueryString
	AttributeQuery
	AttributeHeader
	AttributeCookie
	AttributeForm
	AttributeJSON
	AttributeSNI
	AttributeProxyTLV
	AttributePlaceholder
	AttributeProxyHeader
	AttributeHoneypot
	AttributeZoneKey
	AttributeForwarding
	AttributeCookies
	AttributeRemoteAddress
	AttributeForwardedFor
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

// ParseAttribute reads an attribute as a key spells it.
func ParseAttribute(text string, maxBody int64) (Attribute, error) {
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

// String is the canonical spelling.
func (a *Attribute) String() string { return a.text }

// ReadsBody reports whether the attribute is a field of the request's body.
func ReadsBody(a *Attribute) bool { return a.Kind == AttributeForm || a.Kind == AttributeJSON }

// MayWait reports whether the client decides how long reading it takes.
func MayWait(a *Attribute) bool {
	return ReadsBody(a) || a.Kind == AttributePlaceholder && strings.HasPrefix(a.Name, "http.request.body")
}

// Normalize makes the spellings of one value equal.
func Normalize(a *Attribute, value string) string {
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

// Read is from.Attribute, where a nil from has no values.
func Read(from Attributes, a *Attribute) (string, error) {
	if from == nil {
		return "", nil
	}
	return from.Attribute(a)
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
