package promises

// Stored data holds dates, and these tests run on any later day. So each function
// here moves the times in one format forward by the fixture's age, and leaves all
// else as the release wrote it. None of them uses the product's code.

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/caddyguard/caddy-guard/internal/challengetest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// shiftTimes moves every RFC 3339 time in a text.
func shiftTimes(text string, by time.Duration) string {
	return regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`).ReplaceAllStringFunc(text, func(written string) string {
		at, _ := time.Parse(time.RFC3339, written) // the pattern has checked it
		return at.Add(by).Format(time.RFC3339Nano)
	})
}

func shiftFile(t *testing.T, name string, content []byte, recorded time.Time, age time.Duration) string {
	switch {
	case path.Ext(name) == ".json" || path.Base(name) == "copy":
		return shiftTimes(string(content), age)
	case bytes.HasPrefix(content, []byte("caddy-guard counts 1\n")):
		return string(shiftGobCounts(content, recorded, age))
	}
	return string(shiftBatch(t, content, age))
}

// shiftBatch moves each record of a file, or of an entry of a log in Redis.
func shiftBatch(t *testing.T, batch []byte, age time.Duration) []byte {
	header, packed, _ := bytes.Cut(batch, []byte("\n"))
	shift := map[string]func([]byte, time.Duration) []byte{
		"caddy-guard bans 1": shiftBan, "caddy-guard bans 2": shiftBan, "caddy-guard counts 2": shiftCount, "caddy-guard usage 1": shiftUsage,
	}[string(header)]
	if shift == nil {
		t.Fatalf("say here where the format %.25q keeps its times", header)
	}
	plain, err := zstd.DecodeTo(nil, packed)
	must(t, err)
	var shifted []byte
	for len(plain) > 0 {
		length, size := binary.Varint(plain)
		record := shift(plain[size:size+int(length)], age)
		plain = plain[size+int(length):]
		shifted = append(binary.AppendVarint(shifted, int64(len(record))), record...)
	}
	return zstd.EncodeTo(fmt.Appendf(nil, "%s\n", header), shifted)
}

// shiftBan moves the record's start, from which its other times are counted.
func shiftBan(record []byte, age time.Duration) []byte {
	const bucketFollows, addressFollows = 8, 16
	at := 18 + 16*int(record[0]/bucketFollows%2+record[0]/addressFollows%2)
	start, size := binary.Varint(record[at:])
	return slices.Concat(record[:at], binary.AppendVarint(nil, start+age.Milliseconds()), record[at+size:])
}

// shiftVarints moves those of a run of varints that are Unix microseconds. No count or window is as large.
func shiftVarints(numbers []byte, age time.Duration) (shifted []byte) {
	for len(numbers) > 0 {
		number, size := binary.Varint(numbers)
		if year := time.UnixMicro(number).Year(); 2020 < year && year < 2100 {
			number += age.Microseconds()
		}
		shifted, numbers = binary.AppendVarint(shifted, number), numbers[size:]
	}
	return shifted
}

// shiftCount moves the record's time, from which its counts and events are dated, and the times that stand alone.
func shiftCount(record []byte, age time.Duration) []byte {
	at := binary.BigEndian.AppendUint64(nil, binary.BigEndian.Uint64(record[16:])+uint64(age.Microseconds()))
	_, writer := binary.Varint(record[26:])
	return slices.Concat(record[:16], at, record[24:26+writer], shiftVarints(record[26+writer:], age))
}

// shiftUsage moves a record to the running period, and when each of its rows last changed.
func shiftUsage(record []byte, age time.Duration) []byte {
	take := func(from *[]byte) uint64 {
		number, size := binary.Uvarint(*from)
		*from = (*from)[size:]
		return number
	}
	takeText := func(from *[]byte) (text []byte) {
		length := take(from)
		text, *from = (*from)[:length], (*from)[length:]
		return text
	}
	name, window, _, keepUntil := string(takeText(&record)), take(&record), take(&record), take(&record)
	start := time.Now().UTC().Truncate(24 * time.Hour)
	switch {
	case len(name) == len(time.DateOnly):
		name = start.Format(time.DateOnly)
	case strings.Contains(name, "W"):
		year, week := start.ISOWeek()
		name, start = fmt.Sprintf("%d-W%02d", year, week), start.AddDate(0, 0, -(int(start.Weekday())+6)%7)
	default:
		name, start = start.Format("2006-01"), start.AddDate(0, 0, 1-start.Day())
	}
	shifted := append([]byte{byte(len(name))}, name...)
	for _, number := range []uint64{window, uint64(start.UnixMilli()), keepUntil + uint64(age.Milliseconds())} {
		shifted = binary.AppendUvarint(shifted, number)
	}
	for len(record) > 0 {
		row := takeText(&record)
		rest := row[16:]
		// These are the label, the plan, the rate's two numbers and the grant.
		_, _, _, _, _ = takeText(&rest), takeText(&rest), take(&rest), take(&rest), take(&rest)
		terms := row[:len(row)-len(rest)]
		changed := binary.AppendUvarint(nil, take(&rest)+uint64(age.Milliseconds()))
		row = slices.Concat(terms, changed, rest)
		shifted = append(binary.AppendUvarint(shifted, uint64(len(row))), row...)
	}
	return shifted
}

// shiftGobCounts moves each number that is a time near the recording. Gob writes such
// a number of microseconds as 0xf9, and then twice the number in seven bytes.
func shiftGobCounts(file []byte, recorded time.Time, age time.Duration) []byte {
	file = slices.Clone(file[:len(file)-crc32.Size])
	for i := 0; i+8 <= len(file); i++ {
		number := binary.BigEndian.Uint64(file[i:])
		if at := time.UnixMicro(int64(number << 8 >> 9)); file[i] == 0xf9 && at.Sub(recorded).Abs() < time.Hour {
			binary.BigEndian.PutUint64(file[i:], number+uint64(2*age.Microseconds()))
			i += 7
		}
	}
	return binary.BigEndian.AppendUint32(file, crc32.ChecksumIEEE(file))
}

// shiftPass moves a pass's time of issue, and so has to sign and solve it again.
// It first checks that it signs exactly as the release did.
func shiftPass(t *testing.T, pass string, secretFile []byte, age time.Duration) string {
	var document struct{ Secret string }
	must(t, json.Unmarshal(secretFile, &document))
	sign := func(key []byte, text ...[]byte) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write(slices.Concat(text...))
		return mac.Sum(nil)
	}
	network := netip.MustParsePrefix(visitorAddress + "/24").Masked().Addr().As16()
	browser := fmt.Appendf(nil, "%c%s%c%s", len("example.com"), "example.com", len(visitorAgent), visitorAgent)
	puzzle, _, _ := strings.Cut(pass, ".")
	raw, err := base64.RawURLEncoding.DecodeString(puzzle)
	must(t, err)
	puzzleAfter := func(age time.Duration) string {
		statement, client := binary.BigEndian.AppendUint64(raw[:2:2], binary.BigEndian.Uint64(raw[2:])+uint64(age)), slices.Concat([]byte{24}, network[:], browser)
		if raw[0] == 2 {
			statement, client = append(binary.BigEndian.AppendUint64(nil, binary.BigEndian.Uint64(raw)+uint64(age.Milliseconds())), raw[8:17]...), browser
		}
		digest := sha256.Sum256(client)
		signature := sign(sign([]byte(document.Secret), []byte("caddy-guard challenge")), statement, digest[:])
		return base64.RawURLEncoding.EncodeToString(append(statement, signature...)[:len(raw)]) + "."
	}
	if challengetest.Solve(puzzleAfter(0), int(raw[1])) != pass {
		t.Fatalf("say here how the pass %s was made", pass)
	}
	return challengetest.Solve(puzzleAfter(age), int(raw[1]))
}

// storedKey is one key of Redis. Its values are in hex, unless they are text.
type storedKey struct {
	Name   string   `json:"name"`
	Type   string   `json:"type"`
	LifeMS int64    `json:"life_ms"`
	Values []string `json:"values"`
}

func (k storedKey) isText() bool { return strings.HasSuffix(k.Name, "shared:{overrides}") }

// restore writes the key as if the release had written it just now.
func (k storedKey) restore(t *testing.T, redis *redistest.Server, age time.Duration) {
	if !strings.Contains(k.Name, ":v1:") {
		t.Fatalf("%s: say here where this layout keeps its times", k.Name)
	}
	// A time is a little-endian double. One that is not positive stands for none.
	shift := func(value []byte, by int64, first, stride int) {
		for at := first; at+8 <= len(value); at += stride {
			if was := math.Float64frombits(binary.LittleEndian.Uint64(value[at:])); was > 0 {
				binary.LittleEndian.PutUint64(value[at:], math.Float64bits(was+float64(by)))
			}
		}
	}
	shiftDecimal := func(value []byte) []byte {
		was, err := strconv.ParseFloat(string(value), 64)
		must(t, err)
		return strconv.AppendInt(nil, int64(was)+age.Microseconds(), 10)
	}
	const once, bucketBytes, otherBytes, logHeadBytes = math.MaxInt32, 34, 25, 32
	micros := age.Microseconds()
	// A bucket that nodes keep copies of ends with notes, and then its birth, its edits, its end and the notes' length.
	shiftMemo := func(bucket []byte) (counts []byte) {
		const hasMemo, memoBytes = 2, 26
		if bucket[bucketBytes-1] < hasMemo {
			return bucket
		}
		memo := bucket[len(bucket)-memoBytes:]
		shift(memo, micros, 0, 16)
		counts = bucket[:len(bucket)-memoBytes-int(binary.LittleEndian.Uint16(memo[24:]))]
		notes := bucket[len(counts) : len(bucket)-memoBytes]
		copy(notes, shiftVarints(notes, age))
		return counts
	}
	var args []string
	for i, text := range k.Values {
		value, _ := hex.DecodeString(text) // text is not decoded
		switch {
		case k.isText():
			value = []byte(shiftTimes(text, age))
		case strings.Contains(k.Name, ":log:{"):
			value = append(value[:logHeadBytes], shiftBatch(t, value[logHeadBytes:], age)...)
		case strings.HasSuffix(k.Name, "census:{keys}"):
			shift(value, int64(age.Seconds()), 0, 16)
		case k.Type == "string": // a bucket: its start, when its ban ends, and the starts of its other windows
			shift(value[:16], micros, 0, 8)
			shift(shiftMemo(value), micros, bucketBytes, otherBytes)
		case k.Type == "list" && i == 0: // a log's bucket, whose start is a count
			shift(shiftMemo(value), micros, 8, once)
		case k.Type == "list": // a log's record
			shift(value, micros, 0, once)
		case i%2 == 0: // a lease, or the name of a line's field
		case args[i-1] == "tickets":
			shift(value, micros, 24, 32)
		default: // when a lease or a node lapses, or a line was last joined
			value = shiftDecimal(value)
		}
		if args = append(args, string(value)); k.Type == "zset" && i%2 == 1 {
			args[i-1], args[i] = args[i], args[i-1]
		}
	}
	write := map[string]string{"string": "SET", "list": "RPUSH", "zset": "ZADD", "hash": "HSET"}[k.Type]
	redis.Do(append([]string{write, k.Name}, args...)...)
	redis.Do("PEXPIRE", k.Name, fmt.Sprint(k.LifeMS))
}
