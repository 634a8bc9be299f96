package load

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/quic-go/quic-go/http3"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// feature is one directive, and the requests that make it work. Its baseline gets the same requests.
type feature struct {
	name, work, directive string
	// request is the path, more header lines and the body of the nth request.
	request func(n int) (path, header, body string)
}

// browserHeaders are those of a click on a link in Chromium.
var browserHeaders = strings.Join([]string{
	"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
	"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
	"Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: en-US,en;q=0.9", "Upgrade-Insecure-Requests: 1",
	"Sec-Fetch-Dest: document", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Site: same-origin", "Sec-Fetch-User: ?1",
	"Referer: http://localhost/blog/", "Cookie: _ga=GA1.1.123456789.1700000000; session=0123456789abcdef0123456789abcdef", "",
}, "\r\n")

func browsing(n int) (path, header, body string) {
	return "/blog/2026/article-" + strconv.Itoa(n) + "?utm_source=newsletter&page=2", browserHeaders, ""
}

func withHeader(format string) func(int) (string, string, string) {
	return func(n int) (path, header, body string) { return "/", fmt.Sprintf(format, n%50_000) + "\r\n", "" }
}

func posting(contentType, format string) func(int) (string, string, string) {
	return func(n int) (path, header, body string) {
		return "/", "Content-Type: " + contentType + "\r\n", fmt.Sprintf(format, n%50_000)
	}
}

func limiterWith(options string) string { return "rate_limit 100000/h {\n" + options + "\n}" }

const formType, jsonType = "application/x-www-form-urlencoded", "application/json"

var features = []feature{
	{"header", "A key from a header", limiterWith("key header:Authorization"), withHeader("Authorization: Bearer sk-%040d")},
	{"cookie", "A key from 1 KiB of cookies", limiterWith("key cookie:session"), withHeader("Cookie: " + strings.Repeat("_tracker=0123456789abcdef0123456789abcdef0123456; ", 20) + "session=%032d")},
	{"form", "A key from a small form", limiterWith("key form:user"), posting(formType, "password=secret&user=u%d")},
	{"large-form", "The same at the end of 50 KB", limiterWith("key form:user"), posting(formType, strings.Repeat("text=some+words+that+were+typed+into+the+form%%21&", 1000)+"user=u%d")},
	{"json", "A key from small JSON", limiterWith("key json:user"), posting(jsonType, `{"password": "secret", "user": "u%d"}`)},
	{"large-json", "The same at the end of 50 KB", limiterWith("key json:user"), posting(jsonType, `{"messages": [`+strings.Repeat(`{"role": "user", "content": "some typed words"}, `, 1000)+`{}], "user": "u%d"}`)},
	{"distinct", "`count_status` with `distinct`", limiterWith("count_status 200 after\ndistinct path"), browsing},
	{"reserving", "`count_status` that reserves", limiterWith("count_status 401"), browsing},
	{"wait", "`wait` and `concurrent`, with room", limiterWith("wait 1s\nconcurrent 10"), browsing},
	{"crawlers", "`bot_acl deny ai`, for a browser", "bot_acl deny ai", browsing},
	{"shed", "An idle `load_shed`", "load_shed", browsing},
	{"four-lines", "The four lines", "ban_scanners\nprotect_login /login\nbot_acl deny ai\nload_shed", browsing},
	{"quota", "A monthly quota with its headers", "rate_limit 100000/month {\npolicy_headers ietf\n}", browsing},
}

// sendingOneByOne waits for each answer, as a pipeline would hide the cost of the socket.
func sendingOneByOne(b *testing.B, address string, clients []string, f feature) func(*testing.B) int {
	p, sent := dialPipeline(b, address), 0
	return func(b *testing.B) int {
		const requests = 300
		for range requests {
			sent++
			path, header, body := f.request(sent)
			method := http.MethodGet
			if body != "" {
				method, header = http.MethodPost, header+"Content-Length: "+strconv.Itoa(len(body))+"\r\n"
			}
			p.batch = fmt.Appendf(p.batch, "%s %s HTTP/1.1\r\nHost: localhost\r\nX-Forwarded-For: %s\r\n%s\r\n%s", method, path, clients[sent%len(clients)], header, body)
			p.queued++
			p.send()
		}
		if statuses := p.finish(); statuses[http.StatusOK] != requests {
			b.Fatalf("%s answered %v", f.name, statuses)
		}
		return requests
	}
}

// sendingStreams keeps eight requests open on one connection.
func sendingStreams(s *server, port string, transport http.RoundTripper, clients []string) func(*testing.B) int {
	sent := 0
	return func(*testing.B) int {
		const streams, each = 8, 40
		var senders sync.WaitGroup
		for range streams {
			from := sent
			senders.Go(func() {
				for n := range each {
					s.Want(http.StatusOK, "https://127.0.0.1:$"+port+"/", ct.Header("Host", "localhost"), ct.Using(transport), ct.From(clients[(from+n)%len(clients)]))
				}
			})
			sent += each
		}
		senders.Wait()
		return streams * each
	}
}

// BenchmarkFeatures reports the CPU time of a request with each option, beside a site without a policy.
func BenchmarkFeatures(b *testing.B) {
	w := benchWorld(b)
	// A site reads its bodies, as an upstream would.
	const answer = "vars length {http.request.body}\nrespond ok\n}\n"
	config := "{" + strings.Replace(guardedSites, "guard {", "guard {\ncrawlers {\nranges all off\nresolvers off\n}", 1) + ":$PORT_PLAIN {\n" + answer + `
https://localhost:$PORT_SECURE {
	respond ok
}
https://localhost:$PORT_SECURE_GATED {
	ip_acl blocklist
	geo_acl markets
	rate_limit roomy
	respond ok
}
`
	for i, f := range features {
		config += fmt.Sprintf(":$PORT_%c {\n%s\n%s", 'A'+i, f.directive, answer)
	}
	s := startCaddy(b, w, config)
	s.WantLogs(1, "certificate obtained successfully")
	var cases []workCase
	add := func(name, work string, plain, gated func(*testing.B) int) {
		cases = append(cases, workCase{comparison{name + "-plain", "", "No policy"}, s.pid, plain}, workCase{comparison{name, name + "-plain", work}, s.pid, gated})
	}
	for i, f := range features {
		add(f.name, f.work, sendingOneByOne(b, s.Address("PORT_PLAIN"), w.unlisted, f), sendingOneByOne(b, s.Address(fmt.Sprintf("PORT_%c", 'A'+i)), w.unlisted, f))
	}
	secure := func() *tls.Config { return &tls.Config{ServerName: "localhost", InsecureSkipVerify: true} }
	for i, transport := range []http.RoundTripper{&http.Transport{TLSClientConfig: secure(), ForceAttemptHTTP2: true}, &http3.Transport{TLSClientConfig: secure()}} {
		add(fmt.Sprint("http", 2+i), fmt.Sprint("Three gates on HTTP/", 2+i),
			sendingStreams(s, "PORT_SECURE", transport, w.unlisted), sendingStreams(s, "PORT_SECURE_GATED", transport, w.unlisted))
	}
	compare(b, "request", 15, cases)
}
