package persist

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"hash/crc32"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// countsV1 is a key's counts in version 1. That is gob, so these names must not change.
type countsV1 struct {
	Key           struct{ Hi, Lo uint64 }
	Start, Window int64
	Count, Extra  uint32
	Late          bool
	Log           [][2]int64
	Others        []countsV1
}

func (c *countsV1) count() limit.Count {
	return limit.Count{Start: c.Start, Window: c.Window, Events: int64(c.Count), Extra: c.Extra, Late: c.Late}
}

// migrateVersion1 reads a header line, a list of records in gob, and the CRC-32 of
// both. Each of those records replaces the earlier ones of its key.
func migrateVersion1(file []byte) (records []record, err error) {
	var stored []struct {
		Time      int64
		Counts    countsV1
		Algorithm uint8
	}
	end := len(file) - crc32.Size
	_, content, _ := bytes.Cut(file, []byte("\n"))
	if crc32.ChecksumIEEE(file[:end]) != binary.BigEndian.Uint32(file[end:]) || gob.NewDecoder(bytes.NewReader(content)).Decode(&stored) != nil {
		return nil, errors.New("it is damaged")
	}
	for _, s := range stored {
		u := update{time: s.Time, algorithm: storedAlgorithms[min(int(s.Algorithm), len(storedAlgorithms)-1)]}
		u.Key, u.Count, u.Replaces = limit.Key{Hi: s.Counts.Key.Hi, Lo: s.Counts.Key.Lo}, s.Counts.count(), true
		for _, other := range s.Counts.Others {
			u.Others = append(u.Others, other.count())
		}
		for _, event := range s.Counts.Log {
			u.Log = append(u.Log, limit.Event{At: event[0], Cost: event[1]})
		}
		records = append(records, u.record())
	}
	return records, nil
}
