package logwalk

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/tidwall/gjson"
)

// server is an HTTP server that listens nowhere.
type server struct {
	config   *caddyhttp.Server
	ports    [][2]uint
	proxies  []netip.Prefix
	wrappers []step
	routes   []route
	named    map[string][]route
	// wrapperConfig and routeConfigs are fingerprints of the guard listener
	// wrappers and of each outermost route.
	wrapperConfig fingerprint
	routeConfigs  []fingerprint

	reused *reusedRequest
	ways   map[string]hostWay
}

func (l *Loader) server(ctx caddy.Context, config *caddyhttp.Server) (*server, error) {
	s := &server{config: config, named: map[string][]route{}}
	for i, listen := range config.Listen {
		config.Listen[i] = caddy.NewReplacer().ReplaceKnown(listen, "")
	}
	s.ports = portsOf(config)
	for _, trusted := range gjson.GetBytes(config.TrustedProxiesRaw, "ranges").Array() {
		if network, err := caddyhttp.CIDRExpressionToPrefix(trusted.Str); err == nil {
			s.proxies = append(s.proxies, network)
		}
	}

	at := place{ctx: ctx.WithValue(caddyhttp.ServerCtxKey, config), server: s}
	var err error
	for _, route := range config.Routes {
		s.routeConfigs = append(s.routeConfigs, fingerprintOf(route.HandlersRaw))
	}
	var wrappers []json.RawMessage
	// The routes come first, because the listener wrapper adds one of its own.
	if s.routes, err = l.routes(at, config.Routes); err != nil {
		return nil, err
	}
	for _, raw := range config.ListenerWrappersRaw {
		name, options, err := withoutName(raw, "wrapper")
		if err == nil && name == "guard" {
			var checkpoint Checkpoint
			checkpoint, err = l.Listener(at.ctx, options)
			s.wrappers = append(s.wrappers, checkpoint.step)
			wrappers = append(wrappers, options)
		}
		if err != nil {
			return nil, err
		}
	}
	s.wrapperConfig = fingerprintOf(wrappers)
	at = at.inside(nil)
	at.aside = true
	if config.Errors != nil {
		if _, err := l.routes(at.afterResponse("handle_errors"), config.Errors.Routes); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.NamedRoutes)) {
		if named := config.NamedRoutes[name]; named != nil {
			if s.named[name], err = l.routes(at, caddyhttp.RouteList{*named}); err != nil {
				return nil, fmt.Errorf("named route %s: %w", name, err)
			}
		}
	}
	return s, nil
}

type fingerprint [sha256.Size]byte

// groupName matches the names that the adapter makes up anew for each server.
var groupName = regexp.MustCompile(`"group":\s*"group\d+"`)

func fingerprintOf(configs []json.RawMessage) fingerprint {
	joined, _ := json.Marshal(configs) // they have been decoded once
	return sha256.Sum256(groupName.ReplaceAll(joined, nil))
}

// configFor is equal for two servers that would do the same to a request.
func (s *server) configFor(v *Visit) []fingerprint {
	configs := []fingerprint{s.wrapperConfig}
	for i := range s.routes {
		if s.routes[i].claimTo(v) != noClaim {
			configs = append(configs, s.routeConfigs[i])
		}
	}
	return configs
}

func portsOf(config *caddyhttp.Server) (spans [][2]uint) {
	for _, listen := range config.Listen {
		// A server on any other address is still found by its hosts.
		if address, err := caddy.ParseNetworkAddress(listen); err == nil {
			spans = append(spans, [2]uint{address.StartPort, address.EndPort})
		}
	}
	return spans
}

func (s *server) listensOn(port uint) bool {
	return slices.ContainsFunc(s.ports, func(span [2]uint) bool { return span[0] <= port && port <= span[1] })
}

// hostMatchers yields the host matcher of each of the route's matcher sets, and
// nil for a route or set without one.
func (r *route) hostMatchers(yield func(*caddyhttp.MatchHost) bool) {
	if len(r.matchers.loaded) == 0 {
		yield(nil)
	}
	for _, set := range r.matchers.loaded {
		var hosts *caddyhttp.MatchHost
		for _, m := range set {
			if found, ok := m.(*caddyhttp.MatchHost); ok {
				hosts = found
			}
		}
		if !yield(hosts) {
			return
		}
	}
}

// claim is how well a server fits a request's host.
type claim uint8

const (
	noClaim claim = iota
	takesAnyHost
	namesHost
)

func (r *route) claimTo(v *Visit) (best claim) {
	for hosts := range r.hostMatchers {
		if hosts == nil || !v.Record.HasHost {
			best = takesAnyHost
		} else if hosts.Match(v.Request) {
			return namesHost
		}
	}
	return best
}

// mostHosts bounds what is remembered of hosts, since clients choose them.
const mostHosts = 4096

// hostWay is what a server has for one host.
type hostWay struct {
	claim claim
	// routes leaves out those of other hosts.
	routes []route
}

// wayFor spares each request a pass over hundreds of sites.
func (s *server) wayFor(v *Visit) hostWay {
	way, known := s.ways[v.Record.Host]
	if known && v.Record.HasHost {
		return way
	}
	way, lasts := hostWay{}, v.Record.HasHost
	for i := range s.routes {
		for hosts := range s.routes[i].hostMatchers {
			// A placeholder may differ from one request to the next.
			if hosts != nil && slices.ContainsFunc(*hosts, func(host string) bool { return strings.Contains(host, "{") }) {
				lasts = false
				v.LoadHeaders()
			}
		}
		claim := s.routes[i].claimTo(v)
		if way.claim = max(way.claim, claim); claim != noClaim || !lasts {
			way.routes = append(way.routes, s.routes[i])
		}
	}
	if len(s.ways) == mostHosts || s.ways == nil {
		s.ways = map[string]hostWay{}
	}
	if lasts && len(v.Record.Host) <= 300 {
		s.ways[strings.Clone(v.Record.Host)] = way
	}
	return way
}

func (s *server) serve(v *Visit, whyUnknown string) {
	if !v.take(s.wrappers, whyUnknown) {
		v.walk(s.wayFor(v).routes, whyUnknown)
	}
}
