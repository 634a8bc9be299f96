package logwalk

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
)

// App is the servers of an HTTP app. It is for one goroutine.
type App struct {
	// Front, if set, comes before every server, Caddy's own for redirects too.
	Front Checkpoint

	servers []*server
	// host stands in where a log has none. assumedHost is set if nobody gave it.
	host        string
	assumedHost bool
	httpPort    uint
	// These count the requests that were routed on an assumption, or not at all.
	hostless, otherPort, redirected uint64
	Unmatched
}

// mostUnmatchedHosts bounds the examples, since clients choose the hosts.
const mostUnmatchedHosts = 5

// Unmatched describes the requests that matched no site.
type Unmatched struct {
	UnmatchedRequests uint64 `json:"unmatched_requests"`
	// UnmatchedHosts are the first few hosts that they were for.
	UnmatchedHosts []string `json:"unmatched_hosts,omitempty"`
}

func (u *Unmatched) add(host string) {
	u.UnmatchedRequests++
	if host = fmt.Sprintf("%.255s", cmp.Or(withoutPort(host), "no host")); len(u.UnmatchedHosts) < mostUnmatchedHosts && !slices.Contains(u.UnmatchedHosts, host) {
		u.UnmatchedHosts = append(u.UnmatchedHosts, host)
	}
}

func withoutPort(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		return name
	}
	return host
}

// Load takes an HTTP app that has been decoded but not provisioned. host is
// for logs that have none, and may be empty.
func (l *Loader) Load(ctx caddy.Context, config *caddyhttp.App, host string) (*App, error) {
	app := &App{host: host, httpPort: uint(cmp.Or(config.HTTPPort, caddyhttp.DefaultHTTPPort))}
	for _, name := range slices.Sorted(maps.Keys(config.Servers)) {
		if config.Servers[name] == nil {
			continue
		}
		s, err := l.server(ctx, config.Servers[name])
		if err != nil {
			return nil, fmt.Errorf("server %s: %w", name, err)
		}
		app.servers = append(app.servers, s)
	}
	if host == "" {
		app.host, app.assumedHost = app.onlySite(), true
	}
	return app, nil
}

// onlySite returns a host of the config's site, if it has just one.
func (a *App) onlySite() (host string) {
	for _, s := range a.servers {
		for i := range s.routes {
			for hosts := range s.routes[i].hostMatchers {
				if hosts == nil || len(*hosts) == 0 || host != "" && (*hosts)[0] != host {
					return ""
				}
				host = (*hosts)[0]
			}
		}
	}
	return host
}

// Serve takes a request through the server that it would have come to.
func (a *App) Serve(record *accesslog.Record) {
	if !record.HasHost && a.host != "" {
		record.Host, record.HasHost = a.host, true
		a.hostless++
	}
	if a.Front != nil && len(a.servers) > 0 && a.Front(a.servers[0].newVisit(record), "") {
		return
	}
	port := portOf(record)
	servers := a.servers
	if listening := listeningOn(servers, port); port != 0 && len(listening) > 0 {
		servers = listening
	} else if port == a.httpPort && record.Status == http.StatusPermanentRedirect {
		a.redirected++
		return
	} else if port != 0 {
		a.otherPort++
	}
	if len(servers) == 0 {
		a.add(record.Host)
		return
	}

	first := servers[0].newVisit(record)
	claimed := bestClaims(servers, first)
	if len(claimed) == 0 {
		a.add(record.Host)
	}
	// A server's listener wrapper judges the requests that match none of its sites too.
	if len(servers) == 1 {
		servers[0].serve(first, "")
		return
	}
	// One site on HTTP and on HTTPS is two servers that do the same.
	if len(claimed) > 1 && !slices.ContainsFunc(claimed, func(s *server) bool { return !slices.Equal(s.configFor(first), claimed[0].configFor(first)) }) {
		claimed = claimed[:1]
	}
	var whyUnknown string
	if len(claimed) > 1 {
		whyUnknown = "several servers could have taken the request: for a log without hosts or ports, give --host <host>:<port>"
	}
	for _, s := range claimed {
		s.serve(s.newVisit(record), whyUnknown)
	}
}

// listeningOn returns servers itself if all of them listen.
func listeningOn(servers []*server, port uint) []*server {
	isDeaf := func(s *server) bool { return !s.listensOn(port) }
	if !slices.ContainsFunc(servers, isDeaf) {
		return servers
	}
	return slices.DeleteFunc(slices.Clone(servers), isDeaf)
}

// portOf is the port that the client asked for, or zero if the log does not show it.
func portOf(record *accesslog.Record) uint {
	if strings.Contains(record.Host, ":") {
		if _, text, err := net.SplitHostPort(record.Host); err == nil {
			port, _ := strconv.ParseUint(text, 10, 16)
			return uint(port)
		}
	}
	switch {
	case !record.HasConnection || !record.HasHost:
		return 0
	case record.TLS:
		return caddyhttp.DefaultHTTPSPort
	}
	return caddyhttp.DefaultHTTPPort
}

func bestClaims(servers []*server, probe *Visit) (best []*server) {
	strongest := takesAnyHost
	for _, s := range servers {
		if claim := s.wayFor(probe).claim; claim > strongest {
			best, strongest = []*server{s}, claim
		} else if claim == strongest {
			best = append(best, s)
		}
	}
	return best
}

// Notes say, in sentences, what was assumed in finding the requests' servers.
func (a *App) Notes() (notes []string) {
	note := func(requests uint64, text string) {
		if requests > 0 {
			notes = append(notes, fmt.Sprintf("%s (requests: %d).", text, requests))
		}
	}
	if a.assumedHost {
		note(a.hostless, "The log has no host, so the config's only site, "+a.host+", was assumed")
	}
	note(a.otherPort, "Where no server listens on a request's port, the server was chosen by host")
	note(a.redirected, "Redirects to HTTPS come from a server of Caddy's own, which has no policies")
	note(a.UnmatchedRequests, "Requests for "+strings.Join(a.UnmatchedHosts, ", ")+" matched no site, and met no site's policy")
	return notes
}
