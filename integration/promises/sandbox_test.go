package promises

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/maxmind/mmdbwriter/mmdbtype"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// sandbox is one Caddy that runs configs which were written for the open
// network. Their listeners, upstreams, stores and files become the test's own,
// and TLS is left out. Their policies stay as they are.
type sandbox struct {
	*ct.Caddy
	upstream string
	redis    *redistest.Server
	loads    int
}

// object is a part of a JSON config, of which most is Caddy's and passes through.
type object = map[string]any

const (
	emptyConfig = `{"admin": {"config": {"persist": false}}}`

	decisionsPath = "/v1/decisions/stream"
	oneDecision   = `{"new": [{"id": 7, "origin": "CAPI", "scenario": "http-probing", "scope": "Ip", "type": "ban", "value": "203.0.113.200", "duration": "1h"}]}`
)

var (
	dataFile = regexp.MustCompile(`"[^"]*\.(mmdb|txt|csv)"`)
	// What a config would fetch is replaced, so that recording connects to no publisher.
	fetchedList = regexp.MustCompile(`"(allow|deny)_(url|host)":\s*\[[^\]]*\]`)
	fetchedFile = regexp.MustCompile(`"path":\s*"https://[^"]*"`)
	fetchOption = regexp.MustCompile(`"select":\s*\[("(\\.|[^"\\])*",?\s*)*\]|"url_header":\s*\{("[^"]*":\s*\["[^"]*"\],?\s*)*\}`)
	webhooks    = regexp.MustCompile(`"notify":\s*\[[^\]]*\]`)
	outsideURL  = regexp.MustCompile(`"(\w+_url|file|path|notify)":\s*\[?"(https://|\{env)[^"]*`)
	dialField   = regexp.MustCompile(`("dial":\s*\[?"(?:udp/)?)[^"]*`)
)

func newSandbox(t *testing.T) *sandbox {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/login") {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path == "/published-list" {
			fmt.Fprintln(w, "203.0.113.0/24")
		} else if r.URL.Path == decisionsPath {
			fmt.Fprint(w, oneDecision)
		}
	}))
	t.Cleanup(upstream.Close)
	s := &sandbox{Caddy: ct.Start(t, emptyConfig), upstream: upstream.Listener.Addr().String(), redis: redistest.Start(t, redistest.Options{})}
	s.ExpectError(`"logger":"layer4`) // an HTTP request is no PROXY header
	s.ExpectError("store is down")
	s.ExpectError("has no guard policy") // a block of the manual may define only a store

	// One database stands in for all, so its records have every layout that is asked for.
	database := mmdbtest.Countries(map[string]string{"192.0.2.0/24": "US-TX", "198.51.100.0/24": "AQ", "2001:db8::/32": "DE"})
	maps.Copy(database.Networks["192.0.2.0/24"], mmdbtest.Record{
		"autonomous_system_number": mmdbtype.Uint32(64500),
		"as":                       mmdbtype.Uint32(64500),
		"site":                     mmdbtest.Record{"cc": mmdbtype.String("US"), "areas": mmdbtype.Slice{mmdbtype.String("TX")}},
	})
	s.WriteFile("places.mmdb", string(database.Bytes(t)))
	return s
}

// load starts a config with no state, and returns the ports of its HTTP servers
// and of its layer4 TCP listeners.
func (s *sandbox) load(t *testing.T, released releasedConfig, text string) (sites, streams []int) {
	sites, streams, err := s.tryLoad(t, released, text)
	if err != nil {
		t.Fatalf("%s no longer loads: %v", released.Name, err)
	}
	return sites, streams
}

func (s *sandbox) tryLoad(t *testing.T, released releasedConfig, text string) (sites, streams []int, err error) {
	// Counts and bans outlast a config, so that undoing an edit finds them.
	s.Stop()
	must(t, os.RemoveAll(s.Path("data")))
	s.Start(emptyConfig)
	s.redis.Do("FLUSHALL")
	s.loads++

	text = dialField.ReplaceAllString(text, "${1}"+s.upstream)
	text = fetchedList.ReplaceAllString(text, `"${1}_url":["http://`+s.upstream+`/published-list"]`)
	text = fetchedFile.ReplaceAllString(text, `"path":"places.mmdb"`)
	text = fetchOption.ReplaceAllString(text, `"url_header":null`)
	text = webhooks.ReplaceAllString(text, `"notify":["http://`+s.upstream+`/webhook"]`)
	if outside := outsideURL.FindString(text); outside != "" {
		t.Fatalf("%s would connect to the outside: replace %s in the sandbox", released.Name, outside)
	}
	text = dataFile.ReplaceAllStringFunc(text, func(quoted string) string {
		name := path.Base(strings.Trim(quoted, `"`))
		if name == "robots.txt" {
			return quoted // a request's path, not a file
		}
		if path.Ext(name) == ".mmdb" {
			return `"places.mmdb"`
		}
		content, shipped := released.Files[name]
		if !shipped {
			content = "203.0.113.0/24\n"
		}
		name = fmt.Sprintf("%d-%s", s.loads, name)
		s.WriteFile(name, content)
		return `"` + name + `"`
	})
	var config struct {
		Admin object            `json:"admin"`
		Apps  map[string]object `json:"apps"`
	}
	must(t, json.Unmarshal([]byte(text), &config))
	config.Admin = object{"config": object{"persist": false}}
	delete(config.Apps, "tls")
	delete(config.Apps, "pki")
	if strings.Contains(text, `"bot_acl`) {
		if config.Apps["guard"] == nil {
			config.Apps["guard"] = object{}
		}
		// A bot_acl has sources that no config names.
		config.Apps["guard"]["crawlers"] = object{"ranges": object{"all": "http://" + s.upstream + "/published-list"}, "resolvers": "off"}
	}

	if guard := config.Apps["guard"]; guard["crowdsec"] != nil {
		guard["crowdsec"] = object{"url": "http://" + s.upstream, "key": "bouncer"}
	}
	// The sandbox shares the machine's firewall.
	delete(config.Apps["guard"], "nftables")

	for _, server := range members(config.Apps["http"], "servers") {
		sites = append(sites, ct.FreePort(t))
		server["listen"] = []string{fmt.Sprint("127.0.0.1:", sites[len(sites)-1])}
		server["automatic_https"] = object{"disable": true}
		server["trusted_proxies"] = object{"source": "static", "ranges": []string{"127.0.0.1/32"}}
		delete(server, "tls_connection_policies")
	}
	for _, server := range members(config.Apps["layer4"], "servers") {
		port, network := ct.FreePort(t), "udp"
		if !strings.Contains(fmt.Sprint(server["listen"]), "udp/") {
			streams, network = append(streams, port), "tcp"
		}
		server["listen"] = []string{fmt.Sprintf("%s/127.0.0.1:%d", network, port)}
	}
	for _, store := range members(config.Apps["guard"], "stores") {
		store["url"], store["timeout"] = s.redis.URL(), "30s"
		if store["address"] != nil { // a Sentinel group or a Cluster, which need only load
			unused := s.Address("PORT_UNUSED")
			store["url"], store["address"], store["timeout"] = "redis://"+unused, []string{unused}, "10ms"
		}
	}
	confined, err := json.Marshal(config)
	must(t, err)
	return sites, streams, s.Load(string(confined))
}

// members returns the objects in one field of an app, in the order of their names.
func members(app object, field string) (found []object) {
	byName, _ := app[field].(object)
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		found = append(found, byName[name].(object))
	}
	return found
}
