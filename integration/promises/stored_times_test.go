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
	switch path.Ext(name) {
	case ".bans":
		return string(shiftBans(t, content, age))
	case ".counts":
		return string(shiftCounts(t, content, recorded, age))
	}
	return shiftTimes(string(content), age)
}

func cutHeader(t *testing.T, content []byte, header string) []byte {
	rest, found := bytes.CutPrefix(content, []byte(header))
	if !found {
		t.Fatalf("say here where the format %.25q keeps its times", content)
	}
	return rest
}

// shiftBans moves the start of each record, from which its other times are counted.
func shiftBans(t *testing.T, batch []byte, age time.Duration) []byte {
	const header, bucketFollows, addressFollows = "caddy-guard bans 1\n", 8, 16
	plain, err := zstd.DecodeTo(nil, cutHeader(t, batch, header))
	must(t, err)
	var shifted []byte
	for len(plain) > 0 {
		length, size := binary.Varint(plain)
		record := plain[size : size+int(length)]
		plain = plain[size+int(length):]
		at := 18 + 16*int(record[0]/bucketFollows%2+record[0]/addressFollows%2)
		start, size := binary.Varint(record[at:])
		record = slices.Concat(record[:at], binary.AppendVarint(nil, start+age.Milliseconds()), record[at+size:])
		shifted = append(binary.AppendVarint(shifted, int64(len(record))), record...)
	}
	return zstd.EncodeTo([]byte(header), shifted)
}

// shiftCounts moves each number that is a time near the recording. Gob writes such
// a number of microseconds as 0xf9, and then twice the number in seven bytes.
func shiftCounts(t *testing.T, file []byte, recorded time.Time, age time.Duration) []byte {
	cutHeader(t, file, "caddy-guard counts 1\n")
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
	client := sha256.Sum256(fmt.Appendf(nil, "%c%s%c%s%c%s", 24, network[:], len("example.com"), "example.com", len(visitorAgent), visitorAgent))
	raw, err := base64.RawURLEncoding.DecodeString(pass[:35])
	must(t, err)
	puzzleAfter := func(age time.Duration) string {
		statement := binary.BigEndian.AppendUint64(raw[:2:2], binary.BigEndian.Uint64(raw[2:])+uint64(age))
		signature := sign(sign([]byte(document.Secret), []byte("caddy-guard challenge")), statement, client[:])
		return base64.RawURLEncoding.EncodeToString(append(statement, signature[:16]...)) + "."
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
	var args []string
	for i, text := range k.Values {
		value, _ := hex.DecodeString(text) // text is not decoded
		switch {
		case k.isText():
			value = []byte(shiftTimes(text, age))
		case strings.HasSuffix(k.Name, "log:{bans}"):
			value = append(value[:logHeadBytes], shiftBans(t, value[logHeadBytes:], age)...)
		case strings.HasSuffix(k.Name, "census:{keys}"):
			shift(value, int64(age.Seconds()), 0, 16)
		case k.Type == "string": // a bucket: its start, when its ban ends, and the starts of its other windows
			shift(value[:16], micros, 0, 8)
			shift(value, micros, bucketBytes, otherBytes)
		case k.Type == "list" && i == 0: // a log's bucket, whose start is a count
			shift(value, micros, 8, once)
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
