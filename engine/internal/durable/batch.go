package durable

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// maxDecoded has room for the longest record, which is a full sliding_log.
const maxDecoded = 64 << 20

// Format is one kind of record. A batch of records is the line "caddy-guard <name>
// <version>", and a Zstandard frame in which each record follows its length.
type Format[R ~string] struct {
	// Name is a plural noun. It also ends the names of files.
	Name    string
	Version int
	// Valid reports a record that can be used.
	Valid func(R) bool
	// Migrate reads a whole batch of an earlier version. Nil means that their records are still valid.
	Migrate func(batch []byte) ([]R, error)
}

// The options are constants, so neither can fail. A frame carries a checksum.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(maxValue), zstd.WithLowerEncoderMem(true))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxDecoded))
		return decoder
	})
)

var errNewer = errors.New("a newer release wrote it")

// Encode returns a batch.
func (f *Format[R]) Encode(records []R) []byte {
	var plain []byte
	for _, r := range records {
		plain = append(binary.AppendVarint(plain, int64(len(r))), r...)
	}
	return compressor().EncodeAll(plain, fmt.Appendf(nil, "caddy-guard %s %d\n", f.Name, f.Version))
}

// Decode returns all of a batch or none of it, and whether it is of an earlier
// version. The records may share one string.
func (f *Format[R]) Decode(batch []byte) (records []R, earlier bool, err error) {
	rest, named := bytes.CutPrefix(batch, []byte("caddy-guard "+f.Name+" "))
	number, packed, _ := bytes.Cut(rest, []byte("\n"))
	written, err := strconv.Atoi(string(number))
	switch earlier = written < f.Version; {
	case !named || err != nil || len(packed) == 0:
		return nil, false, fmt.Errorf("it does not start as a batch of %s does", f.Name)
	case written > f.Version:
		return nil, false, errNewer
	case earlier && f.Migrate != nil:
		records, err = f.Migrate(batch)
		return records, earlier, err
	}
	plain, err := decompressor().DecodeAll(packed, nil)
	if err != nil {
		return nil, false, fmt.Errorf("it is damaged: %w", err)
	}
	for text, at := R(plain), 0; at < len(plain); {
		length, size := binary.Varint(plain[at:])
		if at += size; size <= 0 || length < 0 || length > int64(len(plain)-at) || !f.Valid(text[at:at+int(length)]) {
			return nil, false, fmt.Errorf("its record %d is damaged", len(records)+1)
		}
		records, at = append(records, text[at:at+int(length)]), at+int(length)
	}
	return records, earlier, nil
}

// Size is an amount of records.
type Size struct{ Records, Bytes int }

// firstBatch measures as many of the records as fit in one value, and at least one.
func firstBatch[R ~string](records []R) (size Size) {
	for _, r := range records {
		if size.Records > 0 && size.Bytes+len(r) > maxValue {
			break
		}
		size = Size{size.Records + 1, size.Bytes + len(r)}
	}
	return size
}
