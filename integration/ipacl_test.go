package integration

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestIPACLVerdicts(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("bad.txt", "# a feed\n\n192.0.2.7\t10\n198.51.100.0/24 # note\n").Start(ct.Site("", `
		ip_acl /longest {
			allow 10.1.2.3/8 10.0.99.7 2001:db8::/32 192.0.2.10 - 192.0.2.20
			deny 10.0.99.0/24
		}
		ip_acl /ordered {
			match ordered
			allow 10.0.0.0/8
			deny 10.0.99.0/24 192.0.2.0/24
			allow all
		}
		ip_acl /tie {
			allow 10.0.0.0/8
			deny 10.0.0.0/8
			default allow
		}
		ip_acl /v6 allow ::/0
		ip_acl /short deny 192.0.2.1
		ip_acl /file deny_file bad.txt
		ip_acl /nobody {
			deny 192.0.2.1
			default deny
		}`))
	for path, verdicts := range map[string]map[string]int{
		"/longest": {
			"10.0.0.1": 200, "10.0.99.1": 403, "10.0.99.7": 200, "::ffff:10.0.0.1": 200, "2001:db8::1%eth0": 200,
			"192.0.2.9": 403, "192.0.2.10": 200, "192.0.2.20": 200, "192.0.2.21": 403,
		},
		"/ordered": {"10.0.99.1": 200, "192.0.2.1": 403, "203.0.113.1": 200, "2001:db8::1": 200},
		"/tie":     {"10.0.0.1": 403, "192.0.2.1": 200},
		"/v6":      {"2001:db8::1": 200, "192.0.2.1": 403, "::ffff:192.0.2.1": 403},
		"/short":   {"192.0.2.1": 403, "192.0.2.2": 200},
		"/file":    {"192.0.2.7": 403, "198.51.100.200": 403, "192.0.2.8": 200},
		"/nobody":  {"192.0.2.2": 403},
	} {
		for address, want := range verdicts {
			if got := c.Get(path, ct.From(address)).Status; got != want {
				t.Errorf("%s from %s: %d, want %d", path, address, got, want)
			}
		}
	}
	c.WantLogs(1, `"warn"`, ":/tie:ip_acl", "10.0.0.0/8")
	c.WantLogs(1, `"warn"`, ":/ordered:ip_acl", "10.0.99.0/24")
	c.WantLogs(1, `"warn"`, ":/nobody:ip_acl", "default allow")
}

func TestListFilesAreReadOnEveryLoad(t *testing.T) {
	t.Parallel()
	config := ct.Site("", "ip_acl deny_file list.txt {\nreload_interval off\n}")
	c := ct.New(t).WriteFile("list.txt", "192.0.2.1\n").Start(config)

	c.WriteFile("list.txt", "192.0.2.2\n192.0.2.300\n").WantLoadError(config, "list.txt:2", "192.0.2.300")
	if err := os.Remove(c.Path("list.txt")); err != nil {
		t.Fatal(err)
	}
	c.WantLoadError(config, "list.txt", "Caddyfile:")
	c.Want(403, "/", ct.From("192.0.2.1"))

	c.WriteFile("list.txt", "192.0.2.2\n").Reload(config)
	c.Want(200, "/", ct.From("192.0.2.1"))
	c.Want(403, "/", ct.From("192.0.2.2"))
}

func TestForgedForwardingHeaderChangesNothing(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", `
		ip_acl /office allow 10.0.0.0/8
		rate_limit /limited 2/h`))
	c.Want(403, "/office", ct.Via("127.0.0.2"), ct.From("10.0.0.1"))
	c.Want(403, "/office", ct.From("10.0.0.1, 192.0.2.1")) // a proxy appended the real client
	c.WantEach([]int{200, 200}, "/limited", ct.Via("127.0.0.2"), ct.From("10.0.0.1"))
	c.Want(429, "/limited", ct.Via("127.0.0.2"), ct.From("10.0.0.2"))
	c.Want(200, "/limited", ct.From("10.0.0.1"))
	c.WantLogs(0, "trusted_proxies_strict")
}

func TestClientWithoutAnAddressIsDeniedWhateverTheDefault(t *testing.T) {
	t.Parallel()
	directory, err := os.MkdirTemp("", "guard") // short, as a socket's path must be
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(directory) })
	socket := filepath.Join(directory, "s")
	c := ct.Start(t, `
	:$PORT {
		bind 127.0.0.1 unix/`+socket+`
		vars /garbage client_ip not-an-address
		ip_acl deny 192.0.2.1
	}`)
	c.Want(200, "/")
	c.Want(403, "/garbage")
	c.Want(403, "/", ct.Using(&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}))
}

func TestDropSendsNoBytesAndLogsNoLine(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", "log\nip_acl deny 192.0.2.1 {\naction drop\n}"))
	conn, err := net.Dial("tcp", c.Address("PORT"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "GET /dropped HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	if answer, _ := io.ReadAll(conn); len(answer) > 0 {
		t.Errorf("a dropped client read %q", answer)
	}
	c.Want(200, "/served")
	c.WantLogs(1, "/served")
	c.WantLogs(0, "/dropped")
	c.WantDecisions(1, "result=blocked")
}
