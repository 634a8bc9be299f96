package integration

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/go-rod/rod/lib/proto"

	"github.com/caddyguard/caddy-guard/internal/browsertest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

var screenshot = flag.String("screenshot", "", "write a picture of the dashboard to this file")

const picturedSites = `{
	http_port $PORT
	guard {
		ip_acl office allow 192.0.2.0/24
		rate_limit login 5/15m {
			ban 1h
		}
		rate_limit api 60/h {
			key header:X-Api-Key
			ban 15m
		}
		rate_limit search 30/m {
			mode log_only
		}
	}
	servers {
		trusted_proxies static 127.0.0.1/32
	}
}
http://shop.example.com {
	ip_acl /admin* office
	rate_limit /login login
	rate_limit /search search
}
http://api.example.com {
	rate_limit api
}`

// scripts/screenshot.sh runs this for the manual.
func TestTakeAScreenshot(t *testing.T) {
	if *screenshot == "" {
		t.Skip("-screenshot names no file")
	}
	c := ct.Start(t, picturedSites)
	send := func(requests int, client, host, path string) {
		for range requests {
			c.Get(path, ct.From(client), ct.Header("Host", host+".example.com"), ct.Header("X-Api-Key", "key of "+client))
		}
	}
	for i := range 40 {
		send(40, fmt.Sprint("198.51.100.", i), "api", "/v1/items")
		send(2, fmt.Sprint("198.51.100.", i), "shop", "/login")
	}
	send(84, "203.0.113.7", "api", "/v1/orders")
	send(140, "203.0.113.66", "shop", "/login")
	send(9, "203.0.113.66", "shop", "/admin")
	send(55, "203.0.113.90", "shop", "/search")

	link, _ := startDashboard(t, c)
	b := openTab(t, browsertest.Start(t), link)
	b.resize(1200, 860)
	b.explainAt("203.0.113.7", "")
	b.see("#explanation", "is refused by api")
	b.eval(`() => { document.activeElement.blur(); scrollTo(0, 0); }`)
	picture, err := b.page.Screenshot(false, &proto.PageCaptureScreenshot{Format: proto.PageCaptureScreenshotFormatWebp, Quality: new(75)})
	b.must(err)
	b.must(os.WriteFile(*screenshot, picture, 0o644))
}
