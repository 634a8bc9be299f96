package integration

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const abuseMetric = "caddy_http_abuse_requests_total"

func TestAbuseDefenseLogsUntilEnforcedAndDenyChecksSpendNoToken(t *testing.T) {
	t.Parallel()
	site := func(mode string) string {
		return ct.Site(`abuse_defense shop {
			`+mode+`
			rate 1/h
			burst 2
			deny_cidr 198.51.100.0/24 2001:db8:bad::/48
			deny_user_agent BadBot "Ünfriendly crawler"
			require_user_agent
		}`, "abuse_defense shop")
	}
	c := ct.Start(t, site(""))
	visit := func(client string, denied, limited int) {
		t.Helper()
		c.Want(denied, "/", ct.From("198.51.100.7"))
		c.Want(denied, "/", ct.From("2001:db8:bad::1"))
		for _, agent := range []string{"Mozilla/5.0 (bADbOT/2)", "AN ÜNFRIENDLY CRAWLER", strings.Repeat("x", 1000) + "badbot", ""} {
			if answer := c.Want(denied, "/", ct.From(client), ct.Header("User-Agent", agent)); answer.Header.Get("Retry-After") != "" {
				t.Errorf("waiting does not help the agent %q", agent)
			}
		}
		c.WantEach([]int{200, 200, limited}, "/", ct.From(client))
	}
	wantCounts := func(result string) {
		t.Helper()
		for reason, count := range map[string]float64{"deny_cidr": 2, "deny_user_agent": 3, "missing_user_agent": 1, "rate_limit": 1, "honeypot": 0} {
			c.WantMetric(count, abuseMetric, "policy=shop", "result="+result, "reason="+reason)
		}
	}
	visit("192.0.2.1", 200, 200)
	wantCounts("would_block")
	c.WantMetric(0, abuseMetric, "result=blocked")

	c.Reload(site("mode enforce"))
	visit("192.0.2.2", 403, 429)
	wantCounts("blocked")
	c.WantMetric(4, abuseMetric, "result=allowed")
	// The bucket that was emptied in log_only is still empty.
	refusal := c.Want(429, "/", ct.From("192.0.2.1"))
	if wait, _ := strconv.Atoi(refusal.Header.Get("Retry-After")); wait < 3000 || wait > 3600 || refusal.Header.Get("Cache-Control") != "no-store" {
		t.Errorf("%v", refusal.Header)
	}

	c.Reload(site("mode off"))
	visit("192.0.2.2", 200, 200)
	c.WantMetric(19, abuseMetric)
}

func TestAbuseDefenseIsSharedBySitesEvictsAndNeedsNoRate(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`
		abuse_defense app 2/h {
			mode enforce
			max_keys 8
		}`, `
		abuse_defense /app app
		abuse_defense /zero {
			mode enforce
			rate 0/s
			burst 1
			deny_cidr 192.0.2.66
		}
		abuse_defense /none {
			mode enforce
			deny_cidr 192.0.2.66
		}`)+`
		http://other.test:$PORT_OTHER {
			abuse_defense app
			respond ok
		}`)
	other := []ct.Option{ct.From("192.0.2.1"), ct.Header("Host", "other.test")}
	c.Want(200, "/app", ct.From("192.0.2.1"))
	c.WantEach([]int{200, 429}, "http://127.0.0.1:$PORT_OTHER/", other...)
	c.Want(429, "/app", ct.From("192.0.2.1"))

	for i := range 30 {
		c.WantEach([]int{200, 200, 429}, "/app", ct.From(fmt.Sprintf("203.0.113.%d", i)))
	}
	c.WantMetric(8, "caddy_guard_rate_limit_keys", "policy=app")
	c.WantMetric(62, abuseMetric, "policy=app", "result=allowed")

	for _, path := range []string{"/zero", "/none"} {
		c.WantEach([]int{200, 200, 200}, path, ct.From("192.0.2.1"))
		c.Want(403, path, ct.From("192.0.2.66"))
	}
}

func TestHoneypotAnswersInPlaceOfTheUpstream(t *testing.T) {
	t.Parallel()
	var reached atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reached.Add(1)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%x", sha256.Sum256(body))
	}))
	defer upstream.Close()
	c := ct.Start(t, ct.Site("", `
		abuse_defense /form {
			name form
			mode enforce
			status 418
			honeypot website
		}
		abuse_defense /trial {
			name trial
			honeypot website
		}
		handle {
			reverse_proxy `+upstream.Listener.Addr().String()+`
		}`))
	const form, json, multipart = "application/x-www-form-urlencoded", "application/json", "multipart/form-data; boundary=B"
	part := func(value string) string {
		return "--B\r\nContent-Disposition: form-data; name=\"website\"\r\n\r\n" + value + "\r\n--B--\r\n"
	}
	filled := [][2]string{
		{form, "name=a&website=spam"}, {form, "website=&website=spam"}, {form + "; charset=UTF-8", "web%73ite=spam"},
		{json, `{"name":"a","website":"spam"}`}, {multipart, part("spam")},
	}
	for _, body := range filled {
		answer := c.Want(200, "/form", ct.Post(body[0], body[1]))
		if answer.Body != `{"ok":true}` || answer.Header.Get("Content-Type") != json {
			t.Errorf("%q: %+v", body, answer)
		}
	}
	if reached.Load() != 0 {
		t.Errorf("%d filled forms reached the upstream", reached.Load())
	}
	c.WantMetric(float64(len(filled)), abuseMetric, "policy=form", "result=blocked", "reason=honeypot")

	passes := func(path, contentType, body string) {
		t.Helper()
		if answer := c.Want(200, path, ct.Post(contentType, body)); answer.Body != fmt.Sprintf("%x", sha256.Sum256([]byte(body))) {
			t.Errorf("%.60q did not reach the upstream whole: %q", body, answer.Body)
		}
	}
	for _, body := range [][2]string{
		{form, "name=a&website="}, {form, "name=website"}, {json, `{"website":""}`}, {json, `{"website":null}`}, {json, `{"websi`},
		{multipart, part("")}, {"text/plain", "website=spam"}, {form, "website=spam&text=" + strings.Repeat("x", 200<<10)},
	} {
		passes("/form", body[0], body[1])
	}
	passes("/trial", form, "website=spam")
	c.WantMetric(1, abuseMetric, "policy=trial", "result=would_block", "reason=honeypot")
}

func TestAbuseDefenseCountsAloneWhileItsStoreIsDown(t *testing.T) {
	t.Parallel()
	c := ct.New(t)
	c.ExpectError("store")
	c.Start(ct.Site(`
		store shared redis redis://127.0.0.1:$PORT_CLOSED
		abuse_defense shop 1/h {
			mode enforce
			store shared
			deny_cidr 192.0.2.66
		}`, "abuse_defense shop"))
	c.WantEach([]int{200, 429, 429}, "/", ct.From("192.0.2.1"))
	c.Want(403, "/", ct.From("192.0.2.66"))
	c.WantMetric(2, abuseMetric, "result=blocked", "reason=rate_limit")

	// A replay counts in memory.
	answer := c.Admin("/guard/replay", ct.Post("application/json", `{"policy":"shop"}`))
	if !strings.Contains(answer.Body, `"rate_limit":2`) || !strings.Contains(answer.Body, "Only this node") {
		t.Error(answer.Body)
	}
}
