package bans

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"net/netip"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// A cell is a [Ban] as memory holds it: some 35 bytes, with no pointer for the
// garbage collector to follow. Its head has what a lookup or a choice among bans needs,
// and its tail the rest. Cells never leave the process, so their layout may change.

// flagSeen marks a cell that the latest reading of the fleet's log has shown.
const flagSeen = 1 << 7

// maxInterned bounds the index of texts, since clients can invent hosts and paths.
const maxInterned = 896

var textSeed = maphash.MakeSeed()

// texts holds the names, hosts and paths of a shard, each once as a rule. It only
// grows, so a text that it has handed out stays valid.
type texts struct {
	all strings.Builder
	// places has the recent texts by their hash.
	places map[uint32]uint32
	// orphans counts the cells that have gone, and may have left texts behind.
	orphans int
}

// intern returns the place of a text. That of the empty text is zero.
func (t *texts) intern(text string) uint64 {
	if text == "" {
		return 0
	}
	hash := uint32(maphash.String(textSeed, text))
	if place := uint64(t.places[hash]); textAt(t.all.String(), place) == text {
		return place
	}
	if t.places == nil {
		t.places = map[uint32]uint32{}
	} else if len(t.places) == maxInterned {
		clear(t.places)
	}
	place := uint32(t.all.Len() + 1)
	t.places[hash] = place
	t.all.Write(binary.AppendVarint(make([]byte, 0, binary.MaxVarintLen64), int64(len(text))))
	t.all.WriteString(text)
	return uint64(place)
}

func textAt(all string, place uint64) string {
	if place == 0 {
		return ""
	}
	in := reader{data: all, at: int(place - 1)}
	return in.text()
}

// packKey writes a mask, and then only the 16-bit words in which a key differs
// from a base. Most of an address is zeros, or the same as in its network.
func packKey(out []byte, k, base limit.Key) []byte {
	mask := len(out)
	out = append(out, 0)
	for i, half := range [...]uint64{k.Hi ^ base.Hi, k.Lo ^ base.Lo} {
		for bit := 4 * i; half != 0; bit, half = bit+1, half>>16 {
			if uint16(half) != 0 {
				out[mask] |= 1 << bit
				out = binary.LittleEndian.AppendUint16(out, uint16(half))
			}
		}
	}
	return out
}

// clientBase is what the client of a ban is most likely to resemble.
func clientBase(banned limit.Key) limit.Key {
	if key.IsHashed(banned) {
		return limit.Key{}
	}
	return banned
}

func (b *Ban) pack(out []byte, texts *texts) []byte {
	flags := b.flags()
	out = packKey(append(out, flags, b.Bits), b.Key, limit.Key{})
	if flags&flagBucket != 0 {
		out = packKey(out, b.Bucket, limit.Key{})
	}
	if flags&flagClient != 0 {
		out = packKey(out, wholeAddress.OfAddress(b.Client), clientBase(b.Key))
	}
	out = binary.AppendUvarint(binary.AppendUvarint(out, uint64(b.Start)), texts.intern(b.Policy))
	for _, number := range [...]Millis{b.End - b.Start, b.Retry - b.End, b.changed - b.Start, b.Forget - b.End, b.keep - b.Forget, Millis(b.Offence)} {
		out = binary.AppendUvarint(out, uint64(number))
	}
	for _, text := range [...]string{b.Reason, b.Rate, b.Host, b.Path} {
		out = binary.AppendUvarint(out, texts.intern(text))
	}
	return out
}

var wholeAddress = key.Prefixes{V4: 32, V6: 128}

// cell reads what [Ban.pack] wrote, from the front.
type cell struct {
	data  []byte
	at    int
	texts string
}

func (c *cell) number() uint64 {
	data, at := c.data, c.at
	number := uint64(data[at])
	for shift := 7; data[at] >= 0x80; shift += 7 {
		at++
		// Subtracting one takes away the mark of the byte before.
		number += (uint64(data[at]) - 1) << (shift & 63)
	}
	c.at = at + 1
	return number
}

func (c *cell) text() string { return textAt(c.texts, c.number()) }

func (c *cell) key(base limit.Key) limit.Key {
	data, at := c.data, c.at+1
	for mask := data[at-1]; mask != 0; mask, at = mask&(mask-1), at+2 {
		bit := bits.TrailingZeros8(mask)
		if word := uint64(binary.LittleEndian.Uint16(data[at:])) << (bit & 3 * 16); bit < 4 {
			base.Hi ^= word
		} else {
			base.Lo ^= word
		}
	}
	c.at = at
	return base
}

// owner reads the key, which comes first.
func (c *cell) owner() limit.Key {
	c.at = 2
	return c.key(limit.Key{})
}

// parties reads the key and the two that may follow it. One that is not there is the same as the key.
func (c *cell) parties() (banned, bucket, client limit.Key) {
	flags := c.data[0]
	banned = c.owner()
	bucket, client = banned, banned
	if flags&flagBucket != 0 {
		bucket = c.key(limit.Key{})
	}
	if flags&flagClient != 0 {
		client = c.key(clientBase(banned))
	}
	return banned, bucket, client
}

// start reads Start alone.
func (c *cell) start() Millis {
	c.at = 2
	for range 1 + bits.OnesCount8(c.data[0]&(flagBucket|flagClient)) {
		c.at += 1 + 2*bits.OnesCount8(c.data[c.at])
	}
	return Millis(c.number())
}

// head fills in the keys, the client, the scope, Start, End and Retry.
func (c *cell) head(b *Ban) {
	flags := c.data[0]
	b.setFlags(flags)
	var client limit.Key
	b.Key, b.Bucket, client = c.parties()
	if b.Client = (netip.Addr{}); flags&(flagClient|flagClientIsKey) != 0 {
		b.Client = addressOf(client)
	}
	b.Bits, b.Start = c.data[1], Millis(c.number())
	b.Policy = c.text()
	b.End = b.Start + Millis(c.number())
	b.Retry = b.End + Millis(c.number())
}

// tail fills in the rest of a ban whose head has been read.
func (c *cell) tail(b *Ban) {
	b.changed = b.Start + Millis(c.number())
	b.Forget = b.End + Millis(c.number())
	b.keep = b.Forget + Millis(c.number())
	b.Offence = int(c.number())
	b.Reason, b.Rate, b.Host, b.Path = c.text(), c.text(), c.text(), c.text()
}

func (c cell) ban() (b Ban) {
	c.head(&b)
	c.tail(&b)
	return b
}
