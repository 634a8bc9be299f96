package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-rod/rod"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func dashboardCrowdSec(t *testing.T, browser *rod.Browser) {
	lapi := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"new": [{"id": 7, "origin": "CAPI", "scenario": "<i>http-probing</i>", "scope": "Ip", "type": "ban", "value": "203.0.113.7", "duration": "1h"}]}`)
	}))
	defer lapi.Close()
	c := ct.Start(t, ct.Site("crowdsec "+lapi.URL+" "+bouncerKey, "respond ok"))
	link, _ := startDashboard(t, c)
	b := openTab(t, browser, link)
	b.see("#bans", "203.0.113.7", "CrowdSec", "<i>http-probing</i> (CAPI)")
	b.explainAt("203.0.113.7", "")
	b.see("#explanation", "banned everywhere by CrowdSec (decision 7 from CAPI")
}
