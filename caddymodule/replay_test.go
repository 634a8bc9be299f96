package caddymodule

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// floodLog is a log that is made as it is read, with a new client on each line.
type floodLog struct {
	lines, made int
	pending     bytes.Buffer
	// liveHeap has a reading for each fifth of the lines.
	liveHeap []uint64
}

func (l *floodLog) Read(buffer []byte) (int, error) {
	for l.pending.Len() < len(buffer) && l.made < l.lines {
		n := l.made
		fmt.Fprintf(&l.pending, `{"ts":%d.5,"request":{"client_ip":"10.%d.%d.%d","method":"GET","host":"a.test","uri":"/%d",`+
			`"headers":{"User-Agent":["%s/%[5]d"]}},"status":200}`+"\n", 1_700_000_000+n/1000, n>>16, n>>8&255, n&255, n, [...]string{"bot", "bot", "app"}[n%3])
		if l.made++; l.made%(l.lines/5) == 0 {
			// The lines read ahead are still being judged, and their garbage counts in an early reading.
			l.liveHeap = append(l.liveHeap, min(liveHeap(), liveHeap(), liveHeap(), liveHeap()))
		}
	}
	return l.pending.Read(buffer)
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestReplayMemoryDoesNotGrowWithTheLog(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes a long log to fill what is bounded")
	}
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(`a.test {
		abuse_defense 1/d {
			deny_user_agent bot
			max_keys 1000
		}
	}`), nil)
	if err != nil {
		t.Fatal(err)
	}
	log := &floodLog{lines: 600_000}
	replay, err := ReplayLogs(config, []accesslog.Log{{Name: "flood", Reader: log}}, "")
	if err != nil || replay.Requests != 600_000 || replay.WouldBlock != 400_000 {
		t.Fatalf("%v: %+v", err, replay)
	}
	// By the second reading the queue that sorts requests and the count of refused
	// clients are full. Keeping 24 bytes of each later line would exceed the margin.
	t.Logf("live heap in bytes: %v", log.liveHeap)
	if full, most := log.liveHeap[1], slices.Max(log.liveHeap); most > full+8<<20 {
		t.Errorf("the live heap grew from %d to %d bytes", full, most)
	}
}

// BenchmarkReplayLogs reports the lines a second of a whole offline replay, and how many times
// as fast it is as jq printing one field of the same file.
func BenchmarkReplayLogs(b *testing.B) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(`app.example.com {
		abuse_defense 20/s {
			deny_user_agent badbot
		}
		ip_acl deny 10.0.7.0/24
		rate_limit /api/* 100/m
		respond ok
	}`), nil)
	if err != nil {
		b.Fatal(err)
	}
	const lines, clients = 200_000, 100_000
	const agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
	formats := map[string]func(at time.Time, client string) string{
		"caddy": func(at time.Time, client string) string {
			return fmt.Sprintf(`{"level":"info","ts":%.6f,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":%q,`+
				`"remote_port":"51234","client_ip":%[2]q,"proto":"HTTP/2.0","method":"GET","host":"app.example.com","uri":"/api/items?page=2",`+
				`"headers":{"User-Agent":[%q],"Accept":["*/*"],"Accept-Encoding":["gzip, br"],"Accept-Language":["en-US,en;q=0.9"],`+
				`"Cookie":["REDACTED"]},"tls":{"resumed":false,"version":772,"cipher_suite":4865,"proto":"h2","server_name":"app.example.com"}},`+
				`"bytes_read":0,"user_id":"","duration":0.0042,"size":512,"status":200,"resp_headers":{"Server":["Caddy"],`+
				`"Content-Type":["application/json"]}}`, float64(at.UnixMicro())/1e6, client, agent)
		},
		"combined": func(at time.Time, client string) string {
			return fmt.Sprintf(`%s - - [%s] "GET /api/items?page=2 HTTP/1.1" 200 512 "-" %q`, client, at.Format("02/Jan/2006:15:04:05 -0700"), agent)
		},
	}
	// A browser sends more, and a site's answer has more.
	fromBrowser := strings.NewReplacer(`"Accept":["*/*"],`, `"Sec-Ch-Ua":["\"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\""],"Sec-Ch-Ua-Mobile":["?0"],`+
		`"Sec-Ch-Ua-Platform":["\"Linux\""],"Sec-Fetch-Site":["same-origin"],"Sec-Fetch-Mode":["cors"],"Sec-Fetch-Dest":["empty"],"Priority":["u=1, i"],`+
		`"Referer":["https://app.example.com/items"],"Accept":["application/json, text/plain, */*"],`,
		`"Server":["Caddy"],`, `"Via":["1.1 Caddy"],"Alt-Svc":["h3=\":443\"; ma=2592000"],"Date":["Tue, 14 Nov 2023 22:13:20 GMT"],"Vary":["Accept-Encoding"],`+
			`"Cache-Control":["private, no-cache"],"Content-Length":["512"],"Etag":["W/\"200-5f1c9a02be\""],`)
	formats["browsers"] = func(at time.Time, client string) string { return fromBrowser.Replace(formats["caddy"](at, client)) }
	for _, format := range []string{"caddy", "browsers", "combined"} {
		b.Run(format, func(b *testing.B) {
			var log bytes.Buffer
			for i := range lines {
				n := i * 7919 % clients
				fmt.Fprintln(&log, formats[format](time.UnixMilli(1_700_000_000_000+int64(i)), fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&255, n&255)))
			}
			path := filepath.Join(b.TempDir(), "access.log")
			if err := os.WriteFile(path, log.Bytes(), 0o600); err != nil {
				b.Fatal(err)
			}
			b.SetBytes(int64(log.Len()))
			log = bytes.Buffer{} // or its size would spare the replay its collections
			var jq time.Duration
			for b.Loop() {
				file, err := os.Open(path)
				if err != nil {
					b.Fatal(err)
				}
				replay, err := ReplayLogs(config, []accesslog.Log{{Name: format, Reader: file}}, "")
				if file.Close(); err != nil || replay.Requests != lines || replay.WouldBlock == 0 || len(replay.Unjudged) > 0 {
					b.Fatalf("%v: %+v", err, replay)
				}
				if format != "combined" {
					b.StopTimer()
					began := time.Now()
					if err := exec.Command(testtool.Find(b, "jq"), "-r", ".request.client_ip", path).Run(); err != nil {
						b.Fatal(err)
					}
					jq += time.Since(began)
					b.StartTimer()
				}
			}
			b.ReportMetric(float64(b.N)*lines/b.Elapsed().Seconds(), "lines/s")
			if jq > 0 {
				b.ReportMetric(jq.Seconds()/b.Elapsed().Seconds(), "times-jq")
			}
		})
	}
}
