package key

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

const maxAttributes = 5

// ErrNoValue means that an event lacks a part of the key.
var ErrNoValue = errors.New("the key has no value")

// Spec turns an event into the key of its bucket.
type Spec struct {
	// Parts are the attributes that together are one bucket. Each is a list
	// of alternatives, of which the first with a value counts.
	Parts [][]Attribute
	Prefixes
	// MayWait is set if the client decides how long reading the key takes.
	MayWait bool
	// MissingByAddress is set if an event that lacks a part of the key is counted by its address.
	MissingByAddress bool
	// byAddress is set if the key of a client with an address is that address.
	byAddress bool
	// mayRepeat is set if an attribute can have [Several] values.
	mayRepeat bool
	// Together makes one key of all such values, for an event that can have only one.
	Together bool
	// Recorded, in a replay, gives the key that was worked out when the event came.
	Recorded func() (limit.Key, error)
}

// Parse reads the option `key`.
func Parse(keys []string, prefixes Prefixes, maxBody int64) (Spec, error) {
	if len(keys) > maxAttributes {
		return Spec{}, setting.Problem("key", fmt.Sprintf("%d attributes are past the limit of %d: remove some", len(keys), maxAttributes))
	}
	spec := Spec{Prefixes: prefixes}
	for _, part := range keys {
		if part == "none" {
			return Spec{}, setting.BadValue("key", part, errors.New(`none stands alone, and in JSON is an empty "keys"`))
		}
		var alternatives []Attribute
		for text := range strings.SplitSeq(part, "|") {
			attribute, err := ParseAttribute(text, maxBody)
			if err != nil {
				return Spec{}, setting.BadValue("key", part, err)
			}
			alternatives = append(alternatives, attribute)
			spec.MayWait = spec.MayWait || MayWait(&attribute)
			spec.mayRepeat = spec.mayRepeat || mayRepeat(attribute)
		}
		spec.Parts = append(spec.Parts, alternatives)
	}
	spec.byAddress = len(spec.Parts) == 1 && spec.Parts[0][0].Kind == AttributeClientIP
	return spec, nil
}

// ForZone is the key of a caddy-ratelimit zone, which the transport works out.
func ForZone(name, text string) Spec {
	attribute := Attribute{Kind: AttributeZoneKey, Name: name, text: "zone"}
	if lone, err := ParseAttribute(text, 0); err == nil && strings.HasPrefix(text, "{") {
		attribute.zoneKey = &lone
	}
	return Spec{Parts: [][]Attribute{{attribute}}, Prefixes: Prefixes{32, 128}, mayRepeat: true}
}

// MayRepeat reports whether an event can have more than one key.
func (s *Spec) MayRepeat() bool { return s.mayRepeat }

// Attributes lists every alternative of every part.
func (s *Spec) Attributes() []Attribute { return slices.Concat(s.Parts...) }

// String is the canonical spelling of the attributes.
func (s *Spec) String() string {
	parts := make([]string, len(s.Parts))
	for i, alternatives := range s.Parts {
		texts := make([]string, len(alternatives))
		for j := range alternatives {
			texts[j] = alternatives[j].text
		}
		parts[i] = strings.Join(texts, "|")
	}
	return strings.Join(parts, " ")
}

// Of returns the event's key, or ErrNoValue if an attribute has no value.
// unknown is a placeholder that the transport did not recognise, if any.
func (s *Spec) Of(client netip.Addr, from Attributes) (key limit.Key, unknown *Attribute, err error) {
	if s.byAddress && s.Recorded == nil && client.IsValid() {
		return s.OfAddress(client), nil, nil
	}
	return s.ofAttributes(client, from)
}

func (s *Spec) ofAttributes(client netip.Addr, from Attributes) (key limit.Key, unknown *Attribute, err error) {
	if s.Recorded != nil {
		key, err = s.Recorded()
		return key, nil, err
	}
	if len(s.Parts) == 0 {
		return Everyone, nil, nil
	}
	var scratch [256]byte
	material := scratch[:0]
parts:
	for _, alternatives := range s.Parts {
		for i := range alternatives {
			attribute := &alternatives[i]
			if attribute.Kind == AttributeClientIP {
				if !client.IsValid() {
					continue
				}
				address := s.OfAddress(client)
				if len(s.Parts) == 1 {
					return address, unknown, nil
				}
				material = appendField(material, attribute.text)
				material = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(material, address.Hi), address.Lo)
				continue parts
			}
			value, err := s.read(from, attribute)
			if errors.Is(err, ErrUnknownPlaceholder) {
				unknown = attribute
			} else if err != nil {
				return key, unknown, err
			}
			if attribute.Kind == AttributeZoneKey {
				return ofZone(value), nil, nil
			}
			if value != "" {
				material = appendField(appendField(material, attribute.text), value)
				continue parts
			}
		}
		return key, unknown, ErrNoValue
	}
	return hashed(material), unknown, nil
}

// OfNetwork returns the bucket that holds the whole network, if there is one.
func (s *Spec) OfNetwork(network netip.Prefix) (limit.Key, bool) {
	if !network.IsValid() || !s.mayBeAddress() || network.Bits() < s.For(network.Addr()) {
		return limit.Key{}, false
	}
	return s.OfAddress(network.Addr()), true
}

func (s *Spec) mayBeAddress() bool {
	return s.MissingByAddress || len(s.Parts) == 1 && slices.ContainsFunc(s.Parts[0], func(a Attribute) bool {
		return a.Kind == AttributeClientIP || a.Kind == AttributeZoneKey
	})
}

// AlwaysHasAddress reports whether each bucket belongs to one client address.
func (s *Spec) AlwaysHasAddress() bool {
	return slices.ContainsFunc(s.Parts, func(alternatives []Attribute) bool { return IsAddress(alternatives[0]) })
}
