package redisstore

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/version"
)

// layoutVersion changes whenever a key's name or value changes its meaning. What
// an earlier layout holds must then be migrated: no release may lose counts or bans.
const layoutVersion = version.RedisKeys

// The letter after a key's tag says what it holds.
const (
	// bucketKinds is indexed by limit.Algorithm. The two windows share a letter,
	// so that the default goes on from what was stored when it was the sliding window.
	bucketKinds = "wtlwf"
	slotsKind   = 's'
	lineKind    = 'q'
	receiptKind = 'r'
)

// namespace starts every key of a store: its prefix and the layout's version.
type namespace string

func newNamespace(prefix string) namespace {
	return namespace(prefix + ":v" + strconv.Itoa(layoutVersion) + ":")
}

func (n namespace) bucketKey(l *limit.Limiter, k limit.Key) string {
	return n.clientKey(k, bucketKinds[l.Buckets.Algorithm()], l.BucketSpace)
}

func (n namespace) slotsKey(l *limit.Limiter, k limit.Key) string {
	return n.clientKey(k, slotsKind, l.SlotSpace)
}

func (n namespace) lineKey(l *limit.Limiter, k limit.Key) string {
	return n.clientKey(k, lineKind, l.SlotSpace)
}

// receiptKey has the tag of a bucket's key, and so its shard.
func (n namespace) receiptKey(bucketKey string, id uint64) string {
	return string(n) + "{" + tagOf(bucketKey) + "}" + string(receiptKind) + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(nil, id)[1:])
}

// clientKey is <namespace>{<client>}<kind><limiter>. Cluster places a key by
// what is in braces, so limiters that key on the same thing share a slot and
// are decided in one step. With the default prefix the name is 44 bytes, the
// most that the server fits in a 48-byte allocation.
func (n namespace) clientKey(k limit.Key, kind byte, space string) string {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], k.Hi)
	binary.BigEndian.PutUint64(raw[8:], k.Lo)
	client, limiter := sha256.Sum256(raw[:]), sha256.Sum256([]byte(space))

	name := append(append(make([]byte, 0, 128), n...), '{')
	name = append(base64.RawURLEncoding.AppendEncode(name, client[:16]), '}', kind)
	return string(base64.RawURLEncoding.AppendEncode(name, limiter[:7]))
}

func (n namespace) sharedKey(name string) string { return string(n) + "shared:{" + name + "}" }

func (n namespace) probeKey(tag string) string { return string(n) + "probe:{" + tag + "}" }

func (n namespace) censusKey() string { return string(n) + "census:{keys}" }

// tagOf returns the part of one of our keys that decides its shard.
func tagOf(key string) string {
	_, tag, _ := strings.Cut(key, "{")
	tag, _, _ = strings.Cut(tag, "}")
	return tag
}

const clusterSlots = 16384

// slotOf returns the Cluster slot of one of our keys: its tag's CRC-16/XMODEM.
func slotOf(key string) int {
	tag := tagOf(key)
	var crc uint16
	for i := range len(tag) {
		x := crc>>8 ^ uint16(tag[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % clusterSlots)
}
