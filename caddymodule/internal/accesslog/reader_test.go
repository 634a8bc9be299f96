package accesslog

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
)

const (
	request = `"request":{"remote_ip":"10.0.0.1","remote_port":"5000","client_ip":"192.0.2.1","proto":"HTTP/2.0","method":"GET",` +
		`"host":"a.test","uri":"/x?y=\u00e9","headers":{"User-Agent":["curl/8"],"Cookie":["REDACTED"]},"tls":{"server_name":"a.test"}}`
	caddyLine = `{"level":"info","ts":1700000000.5,"logger":"http.log.access.log0","msg":"handled request",` + request +
		`,"bytes_read":0,"user_id":"ann","duration":0.25,"size":2,"status":200,"resp_headers":{"Server":["Caddy"]}}`
	combinedLine = `192.0.2.1 - ann [14/Nov/2023:23:13:20 +0100] "GET /x?y HTTP/1.1" 200 2 "-" "a \"b\" \x22c\x22 \q"`
	second       = int64(1_700_000_000e9)
)

func readAll(t testing.TB, options Options, texts ...string) ([]*Record, *Reader) {
	t.Helper()
	var logs []Log
	for i, text := range texts {
		logs = append(logs, Log{fmt.Sprint("log", i), iotest.HalfReader(strings.NewReader(text))})
	}
	reader, err := NewReader(logs, options)
	if err != nil {
		t.Fatal(err)
	}
	var records []*Record
	reader.Each(func(record *Record) { records = append(records, record) })
	return records, reader
}

func readOne(t *testing.T, options Options, line string) *Record {
	t.Helper()
	records, reader := readAll(t, options, line)
	if len(records) != 1 {
		t.Fatalf("%s: %+v", line, reader.Stats)
	}
	return records[0]
}

func entry(stamp, duration string) string {
	return `{"ts":` + stamp + `,` + request + `,"duration":` + duration + "}\n"
}

func TestCaddyEntry(t *testing.T) {
	got := readOne(t, Options{}, caddyLine)
	if header := got.header(); header.Get("User-Agent") != "curl/8" || !IsRedacted(header["Cookie"]) || !got.Logs("Accept") {
		t.Errorf("header %v", header)
	}
	want := Record{
		Start: second + 250e6, Client: "192.0.2.1", Peer: "10.0.0.1", PeerPort: "5000", Method: "GET", Host: "a.test", URI: "/x?y=é",
		Proto: "HTTP/2.0", HasHost: true, HasConnection: true, TLS: true, ServerName: "a.test", User: "ann", Status: 200,
		logged: second + 500e6, size: len(caddyLine), entry: caddyLine, userAgent: "curl/8", headers: got.headers, responseHeaders: `{"Server":["Caddy"]}`,
	}
	if *got != want {
		t.Errorf("got  %+v\nwant %+v", *got, want)
	}
}

func TestCombinedEntry(t *testing.T) {
	for line, host := range map[string]string{combinedLine: "", "a.test:443 " + combinedLine: "a.test:443", combinedLine + ` "10.0.0.1" 0.003`: ""} {
		got := readOne(t, Options{}, line)
		if got.Start != second || got.Client != "192.0.2.1" || got.URI != "/x?y" || got.Host != host || got.HasHost != (host != "") ||
			got.Status != 200 || got.Logs("Accept") || !reflect.DeepEqual(got.header(), http.Header{"User-Agent": {`a "b" "c" \q`}}) {
			t.Errorf("%s: %+v", line, got)
		}
	}
	if common := readOne(t, Options{}, `::1 - - [14/Nov/2023:22:13:20 +0000] "POST /{\"a\"} HTTP/1.0" 404 -`); common.Logs("User-Agent") ||
		!common.MayHaveBody || common.URI != `/{"a"}` {
		t.Errorf("%+v", common)
	}
}

func TestCollectorPrefixesAreNoHostAndNoClient(t *testing.T) {
	for _, prefix := range []string{
		"web-1  | ", "shop_web_1 | 2023-11-14T22:13:20.123456789Z ", "2023-11-14T22:13:20.1Z ", "2023-11-14T22:13:20.1+01:00 stdout F ",
		"[pod/web-5d9/nginx] ", "Nov  4 22:13:21 web nginx[7]: ", "2023-11-14T22:13:20+0000 web apache2: ", "- ", "_ ",
	} {
		for line, host := range map[string]string{combinedLine: "", "a.test " + combinedLine: "a.test"} {
			if len(prefix) == 2 && host != "" {
				continue // the prefix stands in the host's place
			}
			if got := readOne(t, Options{}, prefix+line); got.Client != "192.0.2.1" || got.Host != host || got.HasHost != (host != "") || got.User != "ann" {
				t.Errorf("%s%s: %+v", prefix, line, got)
			}
		}
	}
}

func TestARequestWithoutAStatusIsStillARequest(t *testing.T) {
	for _, status := range []string{"- -", "0 0", "000 0"} {
		if got := readOne(t, Options{}, strings.Replace(combinedLine, "200 2", status, 1)+` 1 "-" "-" 0ms`); got.Status != 0 || got.URI != "/x?y" {
			t.Errorf("%s: %+v", status, got)
		}
	}
}

func TestLinesThatCouldBeMisreadNameTheCause(t *testing.T) {
	client := func(text string) string { return strings.Replace(combinedLine, "192.0.2.1", text, 1) }
	for line, cause := range map[string]error{
		client("192.0.2.1, 198.51.100.2"):                                          errSeveralAddresses,
		client("192.0.2.1,198.51.100.2"):                                           errSeveralAddresses,
		client("192.0.2.1 198.51.100.2"):                                           errSeveralAddresses,
		client("unknown, 198.51.100.2"):                                            errSeveralAddresses,
		client(`"2001:db8::1, 192.0.2.1, 198.51.100.2"`):                           errSeveralAddresses,
		client("a.test 192.0.2.1, 198.51.100.2"):                                   errSeveralAddresses,
		client("web-1  | 192.0.2.1, 198.51.100.2"):                                 errSeveralAddresses,
		`{"time":"14/Nov/2023:22:13:20 +0000","request":"GET / HTTP/1.1"}`:         errForeignJSON,
		`{"ClientHost":"192.0.2.1","RequestPath":"/","level":"info","msg":""}`:     errForeignJSON,
		`web-1  | {"start_time":"2023-11-14T22:13:20Z","response_code":200}`:       errForeignJSON,
		fmt.Sprintf(`{"log":%q,"stream":"stdout"}`, `{"remote_addr":"192.0.2.1"}`): errForeignJSON,
	} {
		if records, reader := readAll(t, Options{}, line); len(records) > 0 || len(reader.Examples) != 1 || !strings.HasSuffix(reader.Examples[0], cause.Error()) {
			t.Errorf("%s: %+v, want %q", line, reader.Stats, cause)
		}
	}
}

func TestTimeAndDurationFormats(t *testing.T) {
	berlin := time.FixedZone("", 3600)
	for _, c := range []struct {
		line    string
		options Options
	}{
		{line: entry("1700000002.0", "2.0")},
		{line: entry("1.700000002e+09", "2e0")},
		{line: entry("1700000000250.0", "250")},
		{line: entry("1700000000250000000", "250000000")},
		{line: entry("1700000002", "2000"), options: Options{DurationUnit: time.Millisecond}},
		{line: entry(`"2023-11-14T22:13:20.250Z"`, `"250ms"`)},
		{line: entry(`"2023-11-14T23:13:20.250+0100"`, "0.25")},
		{line: entry(`"2023-11-14T23:13:20+01:00"`, "0")},
		{line: entry(`"2023/11/14 22:13:20.250000000"`, "0.25")},
		{line: entry(`"2023/11/14 23:13:20"`, "null"), options: Options{Zone: berlin}},
		{line: entry(`"14/Nov/2023:22:13:20 +0000"`, "0")},
		{line: entry(`"14.11.2023 22:13:20"`, "0"), options: Options{TimeLayouts: []string{"wall", "02.01.2006 15:04:05"}}},
		{line: `{"when":1700000000,` + request + `}`, options: Options{TimeKeys: []string{"when"}}},
		{line: "2023/11/14 22:13:20.000\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t{" + request + "}"},
		{line: "caddy-1  | 1.7e+09\tinfo\thttp.log.access\thandled request\t{" + request + "}"},
		{line: "Nov 14 22:13:21 web caddy[7]: " + entry("1700000000", "0")},
		{line: fmt.Sprintf(`{"log":%q,"stream":"stderr"}`, entry("1700000000", "0"))},
	} {
		if got := readOne(t, c.options, c.line).Start; max(got-second, second-got) > 1000 {
			t.Errorf("%s: off by %v", c.line, time.Duration(got-second))
		}
	}
	if _, reader := readAll(t, Options{}, entry("1700000000.5", "250")); !strings.Contains(fmt.Sprint(reader.Notes()), "taken as milliseconds") {
		t.Errorf("a unit was guessed silently: %q", reader.Notes())
	}
}

func TestLinesThatAreNoRequests(t *testing.T) {
	others := []string{
		`{"level":"info","ts":1700000000,"msg":"serving initial configuration"}`,
		strings.Replace(caddyLine, "http.log.access", "http.log.error", 1),
		strings.Replace(caddyLine, "http.log.access.log0", "http.handlers.reverse_proxy", 1),
		"2023/11/14 22:13:20.000\tINFO\tserving initial configuration",
		"2023/11/14 22:13:20.000\tERROR\thttp.log.error\tdial tcp\t{" + request + "}",
		`192.0.2.1 - - [14/Nov/2023:22:13:20 +0000] "\x16\x03\x01" 400 0 "-" "-"`,
	}
	if records, reader := readAll(t, Options{}, strings.Join(others, "\n")); len(records) != 0 || int(reader.Other) != len(others) {
		t.Errorf("%+v", reader.Stats)
	}
	for line, cause := range map[string]string{
		"[" + caddyLine + "]":              "JSON array",
		"[":                                "JSON array",
		"hello":                            "neither",
		caddyLine[:200]:                    "cut off",
		combinedLine[:60]:                  "cut off",
		combinedLine[:len(combinedLine)-3]: "cut off",
		"host.test" + combinedLine[9:]:     "not an address",
		strings.Replace(caddyLine, "192.0.2.1", "1a2b3c4d", 1): "not an address",
		`{"ts":1700000000,"request":{"uri":"/"}}`:              "no client address",
		`{` + request + `}`:                                    "no time",
		entry(`"yesterday"`, "0"):                              "no known format",
		entry(`"9999-01-01T00:00:00Z"`, "0"):                   "not between",
		entry("1700000000", "-1.0"):                            "duration",
		`{"a":` + strings.Repeat("[", 1<<20):                   "malformed",
		strings.Repeat("x", 3*maxLine):                         "past the limit",
	} {
		records, reader := readAll(t, Options{}, caddyLine+"\r\n\r\n"+line+"\n"+caddyLine)
		if len(records) != 2 || reader.Unreadable != 1 || !strings.HasPrefix(reader.Examples[0], "log0:3: ") || !strings.Contains(reader.Examples[0], cause) {
			t.Errorf("%.80s: %+v", line, reader.Stats)
		}
	}
}

func gzipped(text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(writer, text)
	writer.Close()
	return packed.String()
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := caddyLine + "\n" + combinedLine + "\n"
	want, _ := readAll(t, Options{}, clean)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	packer, _ := zstd.NewWriter(nil)
	for name, text := range map[string]string{
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"no final newline": strings.TrimSpace(clean),
		"padded":           "\x00\x00\n  " + strings.ReplaceAll(clean, "\n", " \t\n\n\ufeff"),
		"UTF-16":           utf16,
		"joined gzip":      gzipped(caddyLine+"\n") + gzipped(combinedLine),
		"zstd":             string(packer.EncodeAll([]byte(clean), nil)),
	} {
		if got, reader := readAll(t, Options{}, text); !reflect.DeepEqual(got, want) || reader.Lines != 2 {
			t.Errorf("%s: %+v", name, reader.Stats)
		}
	}

	packed := gzipped(clean)
	if got, reader := readAll(t, Options{}, packed[:len(packed)-6]); len(got) != 2 || !strings.Contains(fmt.Sprint(reader.Notes()), "cut off") {
		t.Errorf("a cut gzip file gave %d requests and %q", len(got), reader.Notes())
	}
	if _, err := NewReader([]Log{{"old.bz2", strings.NewReader("BZh91AY&SY")}}, Options{}); err == nil || !strings.Contains(err.Error(), "bzip2") {
		t.Errorf("got %v", err)
	}
}

func TestRequestsComeInTheOrderTheyBegan(t *testing.T) {
	type served struct{ start, end int }
	random := rand.New(rand.NewPCG(1, 2))
	requests := make([]served, 2*maxWaiting)
	for i := range requests {
		requests[i] = served{i, i + random.IntN(5000)}
	}
	slices.SortFunc(requests, func(a, b served) int { return a.end - b.end })
	// Two nodes, each rotated once, named in no order.
	var logs [4]strings.Builder
	for i, r := range requests {
		fmt.Fprintf(&logs[2*random.IntN(2)+1-i/maxWaiting], `{"ts":%d,"request":{"client_ip":"::1","uri":"%d"},"duration":"%dms"}`+"\n",
			1_700_000_000_000+r.end, r.start, r.end-r.start)
	}
	records, reader := readAll(t, Options{}, logs[0].String(), logs[1].String(), logs[2].String(), logs[3].String())
	if len(records) != len(requests) || reader.OutOfOrder != 0 {
		t.Fatalf("%+v", reader.Stats)
	}
	for i, record := range records {
		if record.URI != fmt.Sprint(i) {
			t.Fatalf("request %s came at place %d", record.URI, i)
		}
	}
}

func TestTheQueueIsBoundedInBytesAndSaysWhatCameTooLate(t *testing.T) {
	padded := entry("1700000009", `0,"pad":"`+strings.Repeat("x", 1<<20)+`"`)
	records, reader := readAll(t, Options{}, strings.Repeat(padded, maxWaitingBytes>>20)+entry("1700000000", "0"))
	if reader.OutOfOrder != 1 || records[1].Start != records[0].Start || !strings.Contains(fmt.Sprint(reader.Notes()), "out of order") {
		t.Errorf("%+v", reader.Stats)
	}
}

func FuzzLines(f *testing.F) {
	for _, seed := range []string{
		caddyLine, combinedLine, "a.test:80 " + combinedLine + "\r\n" + caddyLine, gzipped(caddyLine), entry(`"2023/11/14 22:13:20"`, "12"),
		"1.7e9\tINFO\thttp.log.access\tNOP\t{" + request + "}", fmt.Sprintf(`{"log":%q}`, caddyLine),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		reader, err := NewReader([]Log{{"log", bytes.NewReader(data)}}, Options{})
		if err != nil {
			return
		}
		var requests uint64
		var latest int64
		reader.Each(func(record *Record) {
			if record.header(); record.Start < latest || record.Start <= 0 {
				t.Errorf("time %d comes after %d", record.Start, latest)
			}
			requests, latest = requests+1, record.Start
		})
		if requests+reader.Other+reader.Unreadable != reader.Lines || len(reader.Examples) > maxExamples {
			t.Errorf("%d requests, and %+v", requests, reader.Stats)
		}
	})
}

func TestProxyManagerEntry(t *testing.T) {
	const rest = ` - GET https a.test "/x?y" [Client 2001:db8::1] [Length 2] [Gzip -] [Sent-to app] "a \x22b\x22" "https://b.test/"`
	for _, statuses := range []string{"- 502, 200 404", "HIT - 404", "404"} {
		got := readOne(t, Options{}, "[14/Nov/2023:23:13:20 +0100] "+statuses+rest)
		if got.Start != second || got.Client != "2001:db8::1" || got.Host != "a.test" || got.URI != "/x?y" || got.Status != 404 ||
			!reflect.DeepEqual(got.header(), http.Header{"User-Agent": {`a "b"`}, "Referer": {"https://b.test/"}}) {
			t.Errorf("%s: %+v", statuses, got)
		}
	}
	// Advice on its client or its time would mislead.
	if _, reader := readAll(t, Options{}, `[14/Nov/2023:23:13:20 +0100] GET a.test [From 192.0.2.1] "/x"`); !strings.HasSuffix(reader.Examples[0], errUnknownFormat.Error()) {
		t.Errorf("%+v", reader.Stats)
	}
}

func (r *Record) header() http.Header {
	header := http.Header{}
	r.EachHeader("", func(name string, values []string) { header[name] = values })
	return header
}

// A line is checked whole only if its end looks wrong, so a writer that was cut off anywhere must show.
func TestALineThatAnotherRunsIntoIsNeverMisread(t *testing.T) {
	whole := readOne(t, Options{}, caddyLine)
	other := strings.NewReplacer("192.0.2.1", "192.0.2.2", "/x", "/other").Replace(caddyLine)
	for cut := 1; cut < len(caddyLine); cut++ {
		if records, _ := readAll(t, Options{}, caddyLine[:cut]); len(records) > 0 {
			t.Errorf("%s is read as %+v", caddyLine[:cut], records[0])
		}
		records, _ := readAll(t, Options{}, other[:cut]+caddyLine)
		if len(records) > 0 && (records[0].Client != whole.Client || records[0].URI != whole.URI || records[0].Start != whole.Start || records[0].Status != whole.Status) {
			t.Errorf("%s is read as %+v", other[:cut]+caddyLine, records[0])
		}
	}
}
