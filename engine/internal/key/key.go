// Package key says what is counted: which attributes of an event name its
// bucket, and how that name is shown. A key is 128 bits, either a masked address
// or a hash, so that a value which may be a secret is never kept.
package key

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/nat64"
)

const (
	// hashedTag is the top byte of every hashed key. As an address it would
	// be multicast, which is no client's, so the two kinds never meet.
	hashedTag = 0xff
	// HashedPrefix starts a hashed key where it is shown.
	HashedPrefix = "key:"
)

var (
	// Everyone is the one bucket of a limiter that has no key.
	Everyone = hashed([]byte("everyone"))
	// Missing is the bucket that events without a value may share.
	Missing = hashed([]byte("missing"))
)

// appendField writes the length first, so ("ab","c") and ("a","bc") differ.
func appendField(material []byte, field string) []byte {
	return append(binary.AppendUvarint(material, uint64(len(field))), field...)
}

// hashed is the same on every node and does not give the value away.
func hashed(material []byte) limit.Key {
	sum := sha256.Sum256(material)
	sum[0] = hashedTag
	return fromBytes([16]byte(sum[:16]))
}

func fromBytes(raw [16]byte) limit.Key {
	return limit.Key{Hi: binary.BigEndian.Uint64(raw[:8]), Lo: binary.BigEndian.Uint64(raw[8:])}
}

// ofZone keeps an address recognisable, so that it can be explained and reset.
func ofZone(value string) limit.Key {
	if address, err := netip.ParseAddr(value); err == nil && !address.IsMulticast() {
		return fromBytes(nat64.Client(address).As16())
	}
	return hashed(appendField([]byte("zone"), value))
}

// IsHashed tells a hash from an address.
func IsHashed(k limit.Key) bool { return k.Hi>>56 == hashedTag }

// Prefixes are the leading bits of an address that make one client.
type Prefixes struct{ V4, V6 int }

// UsualPrefixes are a limiter's default, and how an access list groups its clients.
var UsualPrefixes = Prefixes{32, 64}

// For is the length that applies to an address.
func (p Prefixes) For(address netip.Addr) int {
	if address.Is4() {
		return p.V4
	}
	return p.V6
}

// BitsOf is the length that applies to a key that is an address.
func (p Prefixes) BitsOf(k limit.Key) int {
	if k.Hi == 0 && k.Lo>>32 == 0xffff { // IPv4-mapped
		return p.V4
	}
	return p.V6
}

// OfAddress masks an address.
func (p Prefixes) OfAddress(address netip.Addr) limit.Key {
	k := fromBytes(address.As16())
	hostBits := 128 - p.V6
	if address.Is4() {
		hostBits = 32 - p.V4
	}
	k.Lo &= ^uint64(0) << hostBits
	k.Hi &= ^uint64(0) << max(hostBits-64, 0)
	return k
}

// Show is the form in which a key may be logged: an address or network as it
// is, anything else only hashed.
func (p Prefixes) Show(k limit.Key) string {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:8], k.Hi)
	binary.BigEndian.PutUint64(raw[8:], k.Lo)
	if IsHashed(k) {
		return fmt.Sprintf("%s%x", HashedPrefix, raw[1:])
	}
	address := netip.AddrFrom16(raw).Unmap()
	if bits := p.For(address); bits != address.BitLen() {
		return netip.PrefixFrom(address, bits).String()
	}
	return address.String()
}

// ShowHashed spells hashed keys in order, each once, with spaces between.
func ShowHashed(keys ...limit.Key) string {
	shown := make([]string, len(keys))
	for i, k := range keys {
		shown[i] = Prefixes{}.Show(k)
	}
	slices.Sort(shown)
	return strings.Join(slices.Compact(shown), " ")
}

// ParseHashed reads what [ShowHashed] gave.
func ParseHashed(text string) (keys []limit.Key, ok bool) {
	for field := range strings.FieldsSeq(text) {
		digits, prefixed := strings.CutPrefix(field, HashedPrefix)
		raw, err := hex.DecodeString(digits)
		if !prefixed || err != nil || len(raw) != 15 {
			return nil, false
		}
		keys = append(keys, fromBytes([16]byte(append([]byte{hashedTag}, raw...))))
	}
	return keys, len(keys) > 0
}
