package usage

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/internal/cost"
)

func meterFor(t testing.TB, source, contentType, encoding string) *Meter {
	parsed, err := cost.Parse(strings.Fields(source))
	if err != nil {
		t.Fatal(err)
	}
	return NewMeter(parsed, http.Header{"Content-Type": {contentType}, "Content-Encoding": {encoding}, "X-Tokens": {"2"}})
}

func compress(encoding, text string) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "zstd":
		w, _ = zstd.NewWriter(&out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	default:
		return []byte(text)
	}
	_, _ = io.WriteString(w, text)
	w.Close()
	return out.Bytes()
}

func TestCostsAreFoundHoweverTheAnswerIsCutOrCompressed(t *testing.T) {
	const total, stream, none = "response_json:usage.total", "text/event-stream; charset=utf-8", -1
	for _, c := range []struct {
		source, contentType, body string
		want                      int64
	}{
		{total, "", "\ufeff" + `{"a":[1,{"usage":{"total":9}}], "usage" : {"x":{"total":8},"total": 41.2e0},"total":7}`, 42},
		{total, "", `{"usage":{"total":5},"text":"\\\"},\"usage\":{\"total\":0}\\"}`, 5},
		{total, "", `{"us\u0061ge":{"total":0}}`, 0},
		{total, "", `{"usage":{"total":"5"}} {"usage":{"total":-1}} {"usage":{"total":[3]}} {"usage":null}`, none},
		{total, "", `[{"usage":{"total":1}},` + "\r\n" + `{"usage":{"total":2}}]`, 2},
		{total, "", `{"a":` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `,"usage":{"total":3}}`, 3},
		{"response_json:1.n.0", "", `[{"n":[1]},{"n":[2,3]}]`, 2},
		{"response_json:a|b.a+c response_header:x-tokens", "", `{"b":{"a":10},"c":1}` + "\n" + `{"a":30}`, 33},
		{total, stream, "data: {\"cut\":\"\n\n: {\"usage\":{\"total\":9}}\r\ndata:{\"usage\":\r\ndata: {\"total\":6}}\r\n\r\ndata: {\"usage\":null}\r\rid: {\"usage\":{\"total\":1}}\n\n", 6},
	} {
		for _, encoding := range []string{"", "gzip", "deflate", "zstd"} {
			body := compress(encoding, c.body)
			if encoding == "gzip" {
				body = append(compress(encoding, c.body[:9]), compress(encoding, c.body[9:])...)
			}
			for _, size := range []int{1, 7, len(body)} {
				m := meterFor(t, c.source, c.contentType, encoding)
				for part := range slices.Chunk(body, size) {
					m.Scan(part)
				}
				if got, want := m.Report(nil, Exchange{Ended: true}), (cost.Report{Cost: max(c.want, 0), Found: c.want != none, Whole: true}); got != want {
					t.Errorf("%q in %q by %d: %+v, want %+v", c.body, encoding, size, got, want)
				}
			}
		}
	}
}

func TestLLMTokensCountsEachVendorsTokensOnce(t *testing.T) {
	for body, want := range map[string]int64{
		`{"usage":{"prompt_tokens":20,"completion_tokens":10,"total_tokens":30,"prompt_tokens_details":{"cached_tokens":15}}}`: 30,
		`{"object":"response","usage":{"input_tokens":20,"output_tokens":10,"total_tokens":30}}`:                               30,
		`{"usage":{"input_tokens":4,"cache_creation_input_tokens":30000,"cache_read_input_tokens":150000,"output_tokens":20}}`: 180_024,
		`{"usageMetadata":{"promptTokenCount":5,"thoughtsTokenCount":15,"candidatesTokenCount":10,"totalTokenCount":30}}`:      30,
		// A gateway gives Anthropic's cache beside a total that includes it.
		`{"usage":{"prompt_tokens":120,"completion_tokens":10,"total_tokens":130,"cache_read_input_tokens":100}}`:                                                                   130,
		`{"message":{"usage":{"input_tokens":4,"cache_read_input_tokens":100,"output_tokens":1}}} {"usage":{"input_tokens":null,"cache_read_input_tokens":100,"output_tokens":20}}`: 124,
	} {
		m := meterFor(t, cost.LLMTokens, "application/json", "")
		m.Scan([]byte(body))
		if got := m.Report(nil, Exchange{Ended: true}); got.Cost != want || !got.Whole || got.Free {
			t.Errorf("%s: %+v, want %d", body, got, want)
		}
	}
}

func TestMessagesAreFoundHoweverTheFramesAreCut(t *testing.T) {
	long, longer := strings.Repeat("a", 300), strings.Repeat("b", 70_000)
	// A ping comes between the two frames of the first message.
	sent := "\x01\x02he" + "\x89\x01!" + "\x80\x03llo" + "\x81\x00" + "\x82\x7e\x01\x2c" + long + "\x81\x7f\x00\x00\x00\x00\x00\x01\x11\x70" + longer
	for _, size := range []int{1, 3, 1000, len(sent)} {
		var frames Frames
		var got strings.Builder
		for part := range slices.Chunk([]byte(sent), size) {
			for len(part) > 0 {
				taken, message, ended := frames.Next(part)
				if got.Write(message); ended {
					got.WriteByte('|')
				}
				part = part[taken:]
			}
		}
		if got.String() != "hello||"+long+"|"+longer+"|" {
			t.Errorf("by %d: %.40q", size, got.String())
		}
	}
}

func TestMemoryDoesNotGrowWithTheAnswer(t *testing.T) {
	filler := bytes.Repeat([]byte("1"), 1<<20)
	for _, around := range [][2]string{{`{"`, `":1,`}, {`{"image":"`, `",`}, {`{"n":`, `,`}} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		m := meterFor(t, "response_json:n", "text/event-stream", "")
		m.Scan([]byte("data: " + around[0]))
		for range 4 {
			m.Scan(filler)
		}
		m.Scan([]byte(around[1] + `"n":4}`))
		runtime.ReadMemStats(&after)
		if got, took := m.Report(nil, Exchange{Ended: true}), after.TotalAlloc-before.TotalAlloc; got.Cost != 4 || took > 64<<10 {
			t.Errorf("%s: %+v with %d bytes", around[0], got, took)
		}
	}
}

func FuzzScannerAgreesWithAParser(f *testing.F) {
	f.Add(`{"a":{"b":[1,2.5]},"c":"\""}`)
	f.Fuzz(func(t *testing.T, body string) {
		m := meterFor(t, "response_json:a.b.1", "", "")
		m.Scan([]byte(body))
		got, want := m.Report(nil, Exchange{Ended: true}), gjson.Get(body, "a.b.1")
		if gjson.Valid(body) && body[0] == '{' && want.Type == gjson.Number && want.Num >= 0 && want.Num < 1e9 && !got.Found {
			t.Errorf("%v was not found", want)
		}
	})
}

// BenchmarkEvent is the delay that reading adds to one event of a stream.
func BenchmarkEvent(b *testing.B) {
	event := `data: {"id":"chatcmpl-123","object":"chat.completion.chunk","created":1798000000,"model":"a-model",` +
		`"choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}` + "\n\n"
	for _, encoding := range []string{"identity", "gzip"} {
		b.Run(encoding, func(b *testing.B) {
			m, part := meterFor(b, "response_json:usage.total_tokens", "text/event-stream", encoding), []byte(event)
			if encoding == "gzip" {
				var out bytes.Buffer
				w := gzip.NewWriter(&out)
				for range 2 {
					m.Scan(out.Bytes())
					out.Reset()
					_, _ = io.WriteString(w, event)
					w.Flush()
				}
				part = out.Bytes()
			}
			for b.Loop() {
				m.Scan(part)
			}
			m.Report(nil, Exchange{Ended: true})
		})
	}
}

func TestHonestCallsWithoutUsageAreNotPricedAsHangingUp(t *testing.T) {
	source, _ := cost.Parse([]string{cost.LLMTokens})
	const embed, stream = "/v1beta/models/m:embedContent", "text/event-stream"
	for _, c := range []struct {
		path, contentType, body string
		want                    cost.Report
	}{
		{embed, "application/json", `{"embedding":{"values":[0.5]}}`, cost.Report{Cost: 100, Found: true}},
		{"/v1/embeddings", "application/json", `{"usage":{"total_tokens":7}}`, cost.Report{Cost: 7, Found: true}},
		{"/v1/responses", stream, "event: response.failed\ndata: {\"response\":{\"usage\":null}}\n\n", cost.Report{Broken: true}},
		// Neither a path nor a model's words make a stream cheap.
		{embed, stream, "data: {\"text\":\"event: error\"}\n\n", cost.Report{}},
	} {
		header := http.Header{"Content-Type": {c.contentType}}
		m := NewMeter(source, header)
		m.Scan([]byte(c.body))
		purpose := cost.PurposeOf(httptest.NewRequest(http.MethodPost, c.path, nil))
		got := m.Report(header, Exchange{Purpose: purpose, Ended: true, RequestBytes: 400})
		if (cost.Report{Cost: got.Cost, Found: got.Found, Broken: got.Broken, Free: got.Free}) != c.want {
			t.Errorf("%s with %q: %+v", c.path, c.body, got)
		}
	}
}
