package bans

import (
	"encoding/binary"
	"net/netip"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/version"
)

// record is a [Ban] as storage and the fleet hold it. A change to its layout needs a
// new [version.Bans]. Numbers and lengths are zigzag varints, and times are Unix milliseconds.
//
//	1 byte         the flags below
//	1 byte         the length of the banned network
//	16 bytes each  the key; the bucket's key and the client's address, if their flags are set
//	7 numbers      start; change - start; end - start; retry - end; forget - end; keep - forget; offence
//	5 texts        policy, reason, rate, host and path, each after its length
type record string

const (
	flagEverywhere = 1 << iota
	flagShadow
	flagLifted
	// flagBucket and flagClient say that the field follows the key.
	flagBucket
	flagClient
	// flagClientIsKey spares the usual ban a second copy of its address.
	flagClientIsKey
	// flagDoubtful is all that version 2 adds to version 1.
	flagDoubtful
)

func appendKey(out []byte, k limit.Key) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(out, k.Hi), k.Lo)
}

func isIPv4(k limit.Key) bool { return k.Hi == 0 && k.Lo>>32 == 0xffff }

func addressOf(k limit.Key) netip.Addr {
	if isIPv4(k) {
		var raw [4]byte
		binary.BigEndian.PutUint32(raw[:], uint32(k.Lo))
		return netip.AddrFrom4(raw)
	}
	var raw [16]byte
	appendKey(raw[:0], k)
	return netip.AddrFrom16(raw)
}

func flagIf(is bool, flag byte) byte {
	if is {
		return flag
	}
	return 0
}

func (b *Ban) flags() byte {
	clientIsKey := b.Client == addressOf(b.Key)
	return flagIf(b.Everywhere, flagEverywhere) | flagIf(b.Shadow, flagShadow) | flagIf(b.Lifted, flagLifted) | flagIf(b.Doubtful, flagDoubtful) |
		flagIf(b.Bucket != b.Key, flagBucket) | flagIf(b.Client.IsValid() && !clientIsKey, flagClient) | flagIf(clientIsKey, flagClientIsKey)
}

func (b *Ban) setFlags(flags byte) {
	b.Everywhere, b.Shadow, b.Lifted, b.Doubtful = flags&flagEverywhere != 0, flags&flagShadow != 0, flags&flagLifted != 0, flags&flagDoubtful != 0
}

func (b *Ban) record() record {
	flags := b.flags()
	out := appendKey(append(make([]byte, 0, 256), flags, b.Bits), b.Key)
	if flags&flagBucket != 0 {
		out = appendKey(out, b.Bucket)
	}
	if flags&flagClient != 0 {
		raw := b.Client.As16()
		out = append(out, raw[:]...)
	}
	for _, number := range [...]Millis{b.Start, b.changed - b.Start, b.End - b.Start, b.Retry - b.End, b.Forget - b.End, b.keep - b.Forget, Millis(b.Offence)} {
		out = binary.AppendVarint(out, int64(number))
	}
	for _, text := range [...]string{b.Policy, b.Reason, b.Rate, b.Host, b.Path} {
		out = append(binary.AppendVarint(out, int64(len(text))), text...)
	}
	return record(out)
}

// ban decodes without allocating: the texts are parts of the record.
func (r record) ban() (b Ban, ok bool) {
	in := reader{data: string(r)}
	head := in.take(2)
	if in.short {
		return b, false
	}
	flags := head[0]
	b.setFlags(flags)
	b.Bits, b.Key = head[1], in.key()
	if b.Bucket = b.Key; flags&flagBucket != 0 {
		b.Bucket = in.key()
	}
	if flags&flagClient != 0 {
		b.Client = addressOf(in.key())
	} else if flags&flagClientIsKey != 0 {
		b.Client = addressOf(b.Key)
	}
	b.Start = Millis(in.number())
	b.changed = b.Start + Millis(in.number())
	b.End = b.Start + Millis(in.number())
	b.Retry = b.End + Millis(in.number())
	b.Forget = b.End + Millis(in.number())
	b.keep = b.Forget + Millis(in.number())
	b.Offence = int(in.number())
	b.Policy, b.Reason, b.Rate, b.Host, b.Path = in.text(), in.text(), in.text(), in.text(), in.text()
	return b, !in.short && in.done() && b.Offence >= 0
}

// reader takes fields off a record. Past its end it gives zeros, and sets short.
type reader struct {
	data  string
	at    int
	short bool
}

func (r *reader) done() bool { return r.at == len(r.data) }

func (r *reader) take(n int64) string {
	if n < 0 || n > int64(len(r.data)-r.at) {
		r.short = true
		return ""
	}
	r.at += int(n)
	return r.data[r.at-int(n) : r.at]
}

func (r *reader) key() limit.Key {
	var raw [16]byte
	copy(raw[:], r.take(16))
	return limit.Key{Hi: binary.BigEndian.Uint64(raw[:8]), Lo: binary.BigEndian.Uint64(raw[8:])}
}

func (r *reader) number() int64 {
	// Most numbers take one byte, and are not negative.
	if r.at < len(r.data) && r.data[r.at]&0x81 == 0 {
		r.at++
		return int64(r.data[r.at-1] >> 1)
	}
	number, size := binary.Varint([]byte(r.data[r.at:min(len(r.data), r.at+binary.MaxVarintLen64)]))
	r.short = r.short || size <= 0
	r.take(int64(size))
	return number
}

func (r *reader) text() string { return r.take(r.number()) }

// batchRecords is the most records in one entry of the fleet's log.
const batchRecords = 2048

// format is that of a file, and of an entry of the fleet's log.
var format = &durable.Format[record]{Name: "bans", Version: version.Bans, Valid: func(r record) bool { _, ok := r.ban(); return ok }}
