package integration

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestRefusalOptions(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", `
		header Cache-Control max-age=3600
		ip_acl /plain deny all
		ip_acl /custom deny all {
			name closed
			status 404
			body "{guard.policy} says {guard.reason}"
			header X-Why {guard.reason}
			header X-Why again
		}
		ip_acl /json deny all {
			body `+"`"+`{"error":"denied","q":"{query.q}"}`+"`"+`
		}
		ip_acl /html deny all {
			header Content-Type text/html
			body <p>{query.q}</p>
		}`))

	plain := c.Want(403, "/plain")
	if plain.Body != "" || strings.Join(plain.Header.Values("Cache-Control"), ",") != "no-store" || plain.Header.Get("Retry-After") != "" {
		t.Errorf("plain refusal: %+v", plain)
	}
	custom := c.Want(404, "/custom")
	if custom.Body != "closed says address_denied" || strings.Join(custom.Header.Values("X-Why"), ",") != "address_denied,again" {
		t.Errorf("custom refusal: %+v", custom)
	}
	if head := c.Want(404, "/custom", ct.Method(http.MethodHead)); head.Header.Get("Content-Length") != "26" {
		t.Errorf("HEAD: %+v", head)
	}

	const hostile = `"<script>{env.HOME}`
	var decoded struct{ Q string }
	asJSON := c.Want(403, "/json?q="+url.QueryEscape(hostile))
	if err := json.Unmarshal([]byte(asJSON.Body), &decoded); err != nil || decoded.Q != hostile ||
		asJSON.Header.Get("Content-Type") != "application/json" {
		t.Errorf("JSON refusal: %+v, %v", asJSON, err)
	}
	if got := c.Want(403, "/html?q="+url.QueryEscape(hostile)).Body; got != "<p>&#34;&lt;script&gt;{env.HOME}</p>" {
		t.Errorf("HTML refusal: %q", got)
	}
}

func TestDeferredHeadersCannotMakeARefusalCacheableOrHTML(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", `
		header {
			Cache-Control max-age=3600
			Content-Type text/html
			X-Frame-Options DENY
			-Server
		}
		header /closed >Cache-Control public
		ip_acl /closed deny all {
			status 503
			header Retry-After 600
			body {query.q}
		}`))
	if got := c.Want(200, "/").Header.Get("Cache-Control"); got != "max-age=3600" {
		t.Errorf("an allowed request has Cache-Control %q", got)
	}
	header := c.Want(503, "/closed").Header
	if strings.Join(header.Values("Cache-Control"), ",") != "no-store" || !strings.HasPrefix(header.Get("Content-Type"), "text/plain") ||
		header.Get("X-Frame-Options") != "DENY" || header.Get("Retry-After") != "600" {
		t.Errorf("the refusal's header: %v", header)
	}
}

func TestHandleErrorsShapesRefusalsWithoutABody(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`
		geo_locator default geofeed {
			entry 192.0.2.0/24,US,US-TX
		}
		geo_acl places deny US
		rate_limit slow 2/h {
			algorithm sliding_log
		}`, `
		geo_acl /geo places
		rate_limit /slow slow
		ip_acl /own deny all {
			body mine
		}
		handle_errors {
			respond "{err.status_code} {guard.policy} {guard.reason} [{guard.retry_after}] {guard.geo.subdivision}"
		}`))
	if got := c.Want(403, "/geo", ct.From("192.0.2.1")); got.Body != "403 places location_denied [] US-TX" {
		t.Errorf("geo_acl: %q", got.Body)
	}
	c.WantEach([]int{200, 200}, "/slow")
	limited := c.Want(429, "/slow")
	wait := limited.Header.Get("Retry-After")
	if wait == "" || !strings.HasPrefix(limited.Body, "429 slow rate_limit ["+wait+"]") || limited.Header.Get("Cache-Control") != "no-store" {
		t.Errorf("rate_limit: %+v", limited)
	}
	if got := c.Want(403, "/own").Body; got != "mine" {
		t.Errorf("a policy's own body: %q", got)
	}
}

func TestAccessLogSaysWhyAndRefusalsLogAtDebugOnly(t *testing.T) {
	t.Parallel()
	config := ct.Site(`
		ip_acl closed deny all
		ip_acl trial deny all {
			mode log_only
		}
		rate_limit tally 2/h {
			action count
		}`, `
		log
		ip_acl /refused closed
		ip_acl /tried trial
		rate_limit /counted* tally`)
	c := ct.Start(t, config)
	c.WantEach([]int{200, 200}, "/counted-later")
	for path, want := range map[string]string{
		"/refused": "closed address_denied blocked",
		"/tried":   "trial address_denied would_block",
		"/counted": "tally rate_limit counted",
		"/allowed": "  ",
	} {
		c.Get(path)
		line := c.WantLogs(1, `"uri":"`+path+`"`)[0]
		if got := line.Field("guard_policy") + " " + line.Field("guard_reason") + " " + line.Field("guard_result"); got != want {
			t.Errorf("%s: logged %q, want %q", path, got, want)
		}
	}
	c.WantLogs(0, "policy objected")

	c.Reload(strings.Replace(config, "{", "{\ndebug", 1))
	c.Want(403, "/refused", ct.From("192.0.2.1"))
	c.WantLogs(1, `"debug"`, "policy objected", "closed", "192.0.2.1")
}

func TestMetricsKeepCountingAcrossReloadsEvenFailedOnes(t *testing.T) {
	t.Parallel()
	config := ct.Site("ip_acl closed deny all", "ip_acl closed")
	c := ct.Start(t, config)
	c.Want(403, "/")
	c.Reload(config)
	c.Want(403, "/")
	c.WantDecisions(2, "policy=closed", "result=blocked")

	// One fails inside our app, the other before our app is ever loaded.
	c.WantLoadError(ct.Site("ip_acl closed deny_file absent.txt", "ip_acl closed"), "absent.txt")
	c.Want(403, "/")
	c.WantDecisions(3, "policy=closed", "result=blocked")
	c.WantLoadError(`{"apps": {"no_such_app": {}}}`, "no_such_app")
	c.Want(403, "/")
	c.WantDecisions(4, "policy=closed", "result=blocked")

	c.Reload(ct.Site("", ""))
	if series := c.Series("caddy_guard_decisions_total"); len(series) > 0 {
		t.Errorf("a removed policy still has series: %v", series)
	}
}
