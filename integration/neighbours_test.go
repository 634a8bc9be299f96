package integration

import (
	"os"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// These tests need a special binary, which scripts/check-install.sh builds.

func TestBesideCoraza(t *testing.T) {
	t.Parallel()
	if listed, _, _ := ct.New(t).Run("list-modules"); !strings.Contains(listed, "http.handlers.waf\n") {
		t.Skip("this Caddy has no Coraza")
	}
	config := ct.Site("", `
		ip_acl deny 192.0.2.66 {
			body "by the list"
		}
		rate_limit 3/h
		coraza_waf {
			directives `+"`SecRuleEngine On\n"+`SecRule ARGS "@contains attack" "id:1,phase:1,deny,status:406"`+"`"+`
		}`)
	c := ct.New(t)
	c.ExpectError("http.handlers.waf")
	c.Start(strings.Replace(config, "{", "{\norder coraza_waf after load_shed", 1))
	if body := c.Want(403, "/?q=attack", ct.From("192.0.2.66")).Body; body != "by the list" {
		t.Errorf("a listed client got %q", body)
	}
	c.WantEach([]int{406, 406, 406, 429}, "/?q=attack", ct.From("192.0.2.1"))
	c.Want(200, "/", ct.From("192.0.2.2"))
}

func TestOnACaddyWhoseFieldHasMoved(t *testing.T) {
	t.Parallel()
	field := os.Getenv("GUARD_MOVED_FIELD")
	if field == "" {
		t.Skip("GUARD_MOVED_FIELD names no field that this Caddy lacks")
	}
	c := ct.Start(t, ":$PORT {\nrespond old\n}")
	c.WantLoadError(ct.Site("", "ip_acl deny all"), "does not work with Caddy", field, "upgrade caddy-guard")
	if body := c.Want(200, "/").Body; body != "old" {
		t.Errorf("the config that failed serves %q", body)
	}
}
