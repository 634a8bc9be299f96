package bans

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/version"
)

// record is a [Ban] as memory, storage and the fleet all hold it. The layout is
// in docs/data.md, and a change to it needs a new [version.Bans].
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

func addressOf(k limit.Key) netip.Addr {
	var raw [16]byte
	appendKey(raw[:0], k)
	return netip.AddrFrom16(raw).Unmap()
}

func flagIf(is bool, flag byte) byte {
	if is {
		return flag
	}
	return 0
}

func (b *Ban) record() record {
	clientIsKey := b.Client == addressOf(b.Key)
	flags := flagIf(b.Everywhere, flagEverywhere) | flagIf(b.Shadow, flagShadow) | flagIf(b.Lifted, flagLifted) | flagIf(b.Doubtful, flagDoubtful) |
		flagIf(b.Bucket != b.Key, flagBucket) | flagIf(b.Client.IsValid() && !clientIsKey, flagClient) | flagIf(clientIsKey, flagClientIsKey)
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
	b.Everywhere, b.Shadow, b.Lifted, b.Bits = flags&flagEverywhere != 0, flags&flagShadow != 0, flags&flagLifted != 0, head[1]
	b.Doubtful = flags&flagDoubtful != 0
	b.Key = in.key()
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
	number, size := binary.Varint([]byte(r.data[r.at:min(len(r.data), r.at+binary.MaxVarintLen64)]))
	r.short = r.short || size <= 0
	r.take(int64(size))
	return number
}

func (r *reader) text() string { return r.take(r.number()) }

const (
	batchKind = "caddy-guard bans "
	// batchRecords keeps a batch within what key-value storages take as one value.
	batchRecords  = 2048
	maxBatchBytes = 16 << 20
)

var batchHeader = batchKind + strconv.Itoa(version.Bans) + "\n"

// The options are constants, so neither can fail. A frame carries a checksum.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<18), zstd.WithLowerEncoderMem(true))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBatchBytes))
		return decoder
	})
)

// encodeBatch gives the content of one file, or of one entry of the fleet's log.
func encodeBatch(records []record) []byte {
	var plain []byte
	for _, r := range records {
		plain = append(binary.AppendVarint(plain, int64(len(r))), r...)
	}
	return compressor().EncodeAll(plain, []byte(batchHeader))
}

var errNewer = errors.New("a newer release wrote it")

// decodeBatch returns all of a batch or none of it. The records share one string.
func decodeBatch(data []byte) ([]record, error) {
	packed, current := bytes.CutPrefix(data, []byte(batchHeader))
	if !current {
		packed, current = bytes.CutPrefix(data, []byte(batchKind+"1\n"))
	}
	if !current && bytes.HasPrefix(data, []byte(batchKind)) {
		return nil, errNewer
	} else if !current || len(packed) == 0 {
		return nil, errors.New("it does not start as a batch of bans does")
	}
	plain, err := decompressor().DecodeAll(packed, nil)
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	var records []record
	for in := (reader{data: string(plain)}); !in.done(); {
		r := record(in.text())
		if _, ok := r.ban(); !ok {
			return nil, fmt.Errorf("its record %d is damaged", len(records)+1)
		}
		records = append(records, r)
	}
	return records, nil
}
