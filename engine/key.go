package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	maxKeyAttributes = 5
	// hashedKeyTag is the top byte of every hashed key. As an address it would
	// be multicast, which is no client's, so the two kinds never meet.
	hashedKeyTag    = 0xff
	hashedKeyPrefix = "key:"
)

var (
	errNoKey = errors.New("the key has no value")

	everyoneKey = hashedKey([]byte("everyone"))
	missingKey  = hashedKey([]byte("missing"))
)

// keySpec turns an event into the key of its bucket.
type keySpec struct {
	// parts are the attributes that together are one bucket. Each is a list
	// of alternatives, of which the first with a value counts.
	parts          [][]Attribute
	v4Bits, v6Bits int
}

func parseKeyParts(keys List, maxBody int64) ([][]Attribute, error) {
	if len(keys) > maxKeyAttributes {
		return nil, optionError("key", fmt.Sprintf("%d attributes are past the limit of %d: remove some", len(keys), maxKeyAttributes))
	}
	var parts [][]Attribute
	for _, key := range keys {
		if key == "none" {
			return nil, &OptionError{"key", key, errors.New(`none stands alone, and in JSON is an empty "keys"`)}
		}
		var alternatives []Attribute
		for text := range strings.SplitSeq(key, "|") {
			attribute, err := parseAttribute(text, maxBody)
			if err != nil {
				return nil, &OptionError{"key", key, err}
			}
			alternatives = append(alternatives, attribute)
		}
		parts = append(parts, alternatives)
	}
	return parts, nil
}

func (k *keySpec) attributes() []Attribute { return slices.Concat(k.parts...) }

// String is the canonical spelling of the attributes.
func (k *keySpec) String() string {
	parts := make([]string, len(k.parts))
	for i, alternatives := range k.parts {
		texts := make([]string, len(alternatives))
		for j := range alternatives {
			texts[j] = alternatives[j].text
		}
		parts[i] = strings.Join(texts, "|")
	}
	return strings.Join(parts, " ")
}

// of returns the event's key, or errNoKey if an attribute has no value.
// unknown is a placeholder that the transport did not recognise, if any.
func (k *keySpec) of(ev *Event) (key limit.Key, unknown *Attribute, err error) {
	if len(k.parts) == 0 {
		return everyoneKey, nil, nil
	}
	if len(k.parts) == 1 && k.parts[0][0].Kind == AttributeClientIP && ev.Client.IsValid() {
		return k.addressKey(ev.Client), nil, nil
	}
	var scratch [256]byte
	material := scratch[:0]
parts:
	for _, alternatives := range k.parts {
		for i := range alternatives {
			attribute := &alternatives[i]
			if attribute.Kind == AttributeClientIP {
				if !ev.Client.IsValid() {
					continue
				}
				address := k.addressKey(ev.Client)
				if len(k.parts) == 1 {
					return address, unknown, nil
				}
				material = appendField(material, attribute.text)
				material = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(material, address.Hi), address.Lo)
				continue parts
			}
			value, err := ev.attribute(attribute)
			if errors.Is(err, ErrUnknownPlaceholder) {
				unknown = attribute
			} else if err != nil {
				return key, unknown, err
			}
			if attribute.Kind == AttributeZoneKey {
				return zoneKey(value), nil, nil
			}
			if value = attribute.normalize(value); value != "" {
				material = appendField(appendField(material, attribute.text), value)
				continue parts
			}
		}
		return key, unknown, errNoKey
	}
	return hashedKey(material), unknown, nil
}

// appendField writes the length first, so ("ab","c") and ("a","bc") differ.
func appendField(material []byte, field string) []byte {
	return append(binary.AppendUvarint(material, uint64(len(field))), field...)
}

// hashedKey is the same on every node and does not give the value away.
func hashedKey(material []byte) limit.Key {
	sum := sha256.Sum256(material)
	sum[0] = hashedKeyTag
	return keyFromBytes([16]byte(sum[:16]))
}

func keyFromBytes(raw [16]byte) limit.Key {
	return limit.Key{Hi: binary.BigEndian.Uint64(raw[:8]), Lo: binary.BigEndian.Uint64(raw[8:])}
}

func (k *keySpec) addressKey(address netip.Addr) limit.Key {
	key := keyFromBytes(address.As16())
	hostBits := 128 - k.v6Bits
	if address.Is4() {
		hostBits = 32 - k.v4Bits
	}
	key.Lo &= ^uint64(0) << hostBits
	key.Hi &= ^uint64(0) << max(hostBits-64, 0)
	return key
}

// show is the form in which a key may be logged: an address or network as it
// is, anything else only hashed.
func (k *keySpec) show(key limit.Key) string {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:8], key.Hi)
	binary.BigEndian.PutUint64(raw[8:], key.Lo)
	if raw[0] == hashedKeyTag {
		return fmt.Sprintf("%s%x", hashedKeyPrefix, raw[1:])
	}
	address, bits := netip.AddrFrom16(raw).Unmap(), k.v6Bits
	if address.Is4() {
		bits = k.v4Bits
	}
	if bits == address.BitLen() {
		return address.String()
	}
	return netip.PrefixFrom(address, bits).String()
}
