package load

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// BenchmarkPages compares the pages with a plain refusal, by a whole server's CPU time under wrk.
func BenchmarkPages(b *testing.B) {
	testtool.Find(b, "wrk")
	w := benchWorld(b)
	s, clients := startCaddy(b, w, "{"+trustLoopback+`
}
:$PORT {
	ip_acl deny all
}
:$PORT_CHALLENGE {
	ip_acl deny all {
		action challenge
	}
}`), writeClients(b, w.unlisted)
	asking := func(name, port, accept string) *wrkCase {
		var lines strings.Builder
		_ = browserHeader(accept).Write(&lines) // a builder takes everything
		return &wrkCase{name: name, server: s, port: port, clients: clients, status: http.StatusForbidden, header: lines.String()}
	}
	cases := []*wrkCase{asking("plain", "PORT", "*/*"), asking("page", "PORT", "text/html"), asking("challenge", "PORT_CHALLENGE", "text/html")}
	interleave(b, wrkTurns, cases).print("request", []comparison{
		{"plain", "", "A list's refusal, with no body"}, {"page", "plain", "Its page"}, {"challenge", "plain", "The challenge"},
	})
}
