package integration

import (
	"fmt"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestAListThatOnlyDeniesMustNameItsDefault(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("deny.txt", "192.0.2.1\n").Start(ct.Site("", "ip_acl deny 192.0.2.1"))
	handler := func(fields string) string {
		return `{"admin": {"config": {"persist": false}}, "apps": {"http": {"servers": {"site": {"listen": ["127.0.0.1:$PORT"], "routes": [{"handle": [
			{"handler": "ip_acl", ` + fields + `}, {"handler": "static_response"}]}]}}}}}`
	}
	const block = "{\ndeny 192.0.2.1\n}"
	layer4 := func(route string) string {
		return fmt.Sprintf("{\nlayer4 {\n127.0.0.1:$PORT_L4 {\n%s\n}\n}\n}", route)
	}
	for _, config := range []string{
		ct.Site("", "ip_acl "+block),
		ct.Site("", "ip_acl {\ndeny_file deny.txt\nexempt private\n}"),
		ct.Site("", "ip_acl {\ndeny_url http://127.0.0.1:$PORT/list\noptional\n}"),
		ct.Site("", "ip_acl {\ndeny 0.0.0.0/0\n}"),
		ct.Site("", "ip_acl {\nmatch ordered\ndeny 192.0.2.1\ndeny 192.0.2.2\n}"),
		ct.Site("", "@good ip_acl "+block+"\nrespond @good yes"),
		ct.Site("ip_acl bad "+block, "@good `ip_acl('bad')`\nrespond @good yes"),
		"{\nservers {\nlistener_wrappers {\nguard {\nip_acl " + block + "\n}\n}\n}\n}\n:$PORT {\nrespond ok\n}",
		layer4("route {\nip_acl " + block + "\necho\n}"),
		layer4("@good ip_acl " + block + "\nroute @good {\necho\n}"),
		handler(`"deny": ["192.0.2.1"]`),
		handler(`"rules": [{"deny": ["192.0.2.1"]}]`),
	} {
		c.WantLoadError(config, "would refuse everybody", "default allow")
	}
	c.Want(403, "/", ct.From("192.0.2.1"))
	c.Want(200, "/", ct.From("192.0.2.2"))

	c.Reload(ct.Site("", `
		ip_acl /all {
			deny all
		}
		ip_acl /both {
			deny 0.0.0.0/0 ::/0
		}
		ip_acl /closed {
			deny 192.0.2.1
			default deny
		}
		ip_acl /open {
			deny 192.0.2.1
			default allow
		}
		ip_acl /short deny 192.0.2.1 {
			action reject
		}`))
	for path, status := range map[string]int{"/all": 403, "/both": 403, "/closed": 403, "/open": 200, "/short": 200} {
		c.Want(403, path, ct.From("192.0.2.1"))
		c.Want(status, path, ct.From("192.0.2.2"))
	}
}
