package promises

import (
	"encoding/hex"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// storedScenario lists, for each limiter, what the release does before its data
// is copied, and what must follow from that data. Each is there twice: in Redis,
// and with `persist` under a name that starts with saved_.
var storedScenario = []struct{ name, options, client, token, before, after string }{
	{"default", "rate 5/h", "192.0.2.1", "", "ok ok ok", "ok ok rate_limit"},
	{"default_one", "rate 1/h", "192.0.2.1", "", "ok", "rate_limit"},
	{"default_over", "rate 2/h", "192.0.2.1", "", "ok ok rate_limit", "rate_limit"},
	{"window", "rate 5/h\nalgorithm sliding_window", "192.0.2.1", "", "ok ok ok", "ok ok rate_limit"},
	{"token", "rate 5/h\nalgorithm token_bucket", "192.0.2.1", "", "ok ok ok", "ok ok rate_limit"},
	{"burst", "rate 1/h\nburst 4", "192.0.2.1", "", "ok ok ok", "ok rate_limit"},
	{"log", "rate 5/h\nalgorithm sliding_log", "192.0.2.1", "", "ok ok ok", "ok ok rate_limit"},
	{"daily", "rate 10/30d\ncost 4", "192.0.2.1", "", "ok", "ok rate_limit"},
	{"month", "rate 5/month", "192.0.2.1", "", "ok ok ok", "ok ok rate_limit"},
	{"week", "rate 5/week", "192.0.2.1", "", "ok ok ok", "ok ok rate_limit"},
	{"day", "rate 5/d\nalgorithm fixed_window\ntimezone Africa/Abidjan", "192.0.2.1", "", "ok ok ok", "ok ok rate_limit"},
	{"ipv6", "rate 3/h\nipv6_prefix 48", "2001:db8::1", "", "ok ok", "ok rate_limit"},
	{"hashed", "rate 3/h\nkey host header:Token|client_ip", "192.0.2.1", "secret", "ok ok", "ok rate_limit"},
	{"bearer", "rate 3/month\nkey header:Authorization", "192.0.2.1", "Secret", "ok ok", "ok rate_limit"},
	{"parts", "rate 3/h\nkey cookie:session path method", "192.0.2.1", "Secret", "ok ok", "ok rate_limit"},
	{"placeholder", "rate 3/h\nkey {http.request.header.Token}", "192.0.2.1", "Secret", "ok ok", "ok rate_limit"},
	{"keyless", "rate 3/h\nkey header:Absent\nmissing_key shared", "192.0.2.1", "", "ok ok", "ok rate_limit"},
	{"everyone", "rate 3/h\nkey none", "192.0.2.1", "", "ok ok", "ok rate_limit"},
	{"tier", "rate 1/h\ntier header:Token {\npro 4/h\n}", "192.0.2.1", "pro", "ok ok", "ok ok rate_limit"},
	{"ban", "rate 2/m\nban 1d", "192.0.2.2", "", "ok ok rate_limit", "banned"},
	{"ban_window", "rate 2/m\nalgorithm sliding_window\nban 1d", "192.0.2.2", "", "ok ok rate_limit", "banned"},
	{"ban_token", "rate 2/m\nalgorithm token_bucket\nban 1d", "192.0.2.2", "", "ok ok rate_limit", "banned"},
	{"ban_log", "rate 2/m\nalgorithm sliding_log\nban 1d", "192.0.2.2", "", "ok ok rate_limit", "banned"},
	{"token_ban", "rate 1/h\nkey header:Token\nban 1d", "192.0.2.2", "secret", "ok rate_limit", "banned"},
	{"nearly_banned", "rate 3/h\nban 1h everywhere", "192.0.2.3", "", "ok ok", "ok"},
	{"shadow", "rate 1/h\nban 1d\nmode log_only", "192.0.2.4", "", "ok ok", "ok"},
}

// billed is the limiter whose usage is listed.
const billed = "billed"

// storedStories are for limiters that need more than one kind of request. Each
// name in a path stands for both of its limiters.
var storedStories = []struct {
	name, options string
	before, after []step
}{
	{"distinct", "rate 3/h\ndistinct header:Token", distinctBefore, distinctAfter},
	{"distinct_month", "rate 3/month\ndistinct header:Token", distinctBefore, distinctAfter},
	// The key has a count for each of two windows.
	{"tiers", "rate 5/month\ntier header:Token {\ntrial 3/d\n}", windowsBefore, windowsAfter},
	{"windows", "rate 5/d\nrate_from header:X-Rate\ntier header:Token {\ntrial 3/h\n}", windowsBefore, windowsAfter},
	{"token_windows", "rate 5/d\nalgorithm token_bucket\nrate_from header:X-Rate\ntier header:Token {\ntrial 3/h\n}", windowsBefore, windowsAfter},
	{"log_windows", "rate 5/d\nalgorithm sliding_log\nrate_from header:X-Rate\ntier header:Token {\ntrial 3/h\n}", windowsBefore, windowsAfter},
	// The owner has signed in, and then a guesser has filled the count that strangers share.
	{
		"trust", "rate 2/h\nkey header:Token\ncount_status 401\ntrust_status 200",
		[]step{{"", "192.0.2.80", "a", "ok"}, {"", "192.0.2.82", "a", "wrong wrong"}},
		[]step{{"", "192.0.2.81", "a", "rate_limit"}, {"", "192.0.2.80", "a", "ok"}},
	},
	{billed, "rate 2/month\nkey header:Token\nlabel host\ntier header:Token {\nbig 5G/month\nfree unlimited\n}",
		[]step{{"", "192.0.2.1", "a", "ok ok rate_limit"}, {"", "192.0.2.1", "big", "ok"}, {"", "192.0.2.1", "free", "ok ok ok"}},
		[]step{{"", "192.0.2.1", "a", "rate_limit"}},
	},
	// The client is reset before the data is copied.
	{"reset", "rate 2/month\nban 1d", []step{{"", "192.0.2.70", "", "ok ok rate_limit"}}, []step{{"", "192.0.2.70", "", "ok ok"}}},
}

var (
	distinctBefore = []step{{"", "192.0.2.1", "a", "ok ok"}, {"", "192.0.2.1", "b", "ok"}}
	distinctAfter  = []step{{"", "192.0.2.1", "a", "ok"}, {"", "192.0.2.1", "b", "ok"}, {"", "192.0.2.1", "c", "ok"}, {"", "192.0.2.1", "d", "rate_limit"}}
	windowsBefore  = []step{{"", "192.0.2.1", "", "ok"}, {"", "192.0.2.1", "trial", "ok"}}
	windowsAfter   = []step{{"", "192.0.2.1", "trial", "ok rate_limit"}, {"", "192.0.2.1", "", "ok ok rate_limit"}}
)

// storedSites also has policies whose names, and so whose keys, are derived.
const storedSites = `
	rate_limit /inline 3/h {
		store default
	}
	rate_limit /saved_inline 3/month
	rate_limit /zone {
		zone legacy {
			key {client_ip}
			events 3
			window 1h
		}
		distributed
	}
	rate_limit /set set
	rate_limit /mode mode
	abuse_defense /shop shop
	abuse_defense /defense defense
	rate_limit /slots slots
	rate_limit /line line
	rate_limit /late late
	rate_limit /late_rest late {
		cost 359998
	}
	rate_limit /saved_late saved_late
	rate_limit /saved_late_rest saved_late {
		cost 359998
	}
	rate_limit /trap 0/s {
		ban 1h 1d everywhere
	}
	rate_limit /scan scan
	ip_acl /fetched fetched
	ip_acl /fetched busy
	ip_acl /named named
	ip_acl /challenged challenged
	@guesser client_ip 192.0.2.82
	respond @guesser wrong 401
	handle /slots {
		reverse_proxy $UPSTREAM
	}
	handle_errors {
		respond {guard.reason}
	}`

const storedPolicies = `
	store default redis $REDIS {
		timeout 30s
	}
	rate_limit set 100/h
	rate_limit mode 1/h
	abuse_defense shop {
		rate 100/h
	}
	abuse_defense defense {
		store default
		mode enforce
		rate 1/h
		burst 4
	}
	rate_limit slots {
		store default
		concurrent 1
	}
	rate_limit line 1/5m {
		store default
		wait 6m
	}
	rate_limit late 360000/h {
		store default
	}
	rate_limit saved_late 360000/h {
		persist
	}
	rate_limit scan 1/h {
		key client_ip header:Token
		ban 1s 1d everywhere
	}
	ip_acl fetched deny_url http://lists.test/list {
		url_header Key secret
	}
	ip_acl busy deny_url http://lists.test/busy {
		optional
	}
	ip_acl named allow_host localhost
	ip_acl challenged deny all {
		action challenge
	}`

const (
	visitorAddress = "192.0.2.90"
	visitorAgent   = "Mozilla/5.0"
)

var asVisitor = []ct.Option{ct.From(visitorAddress), ct.Header("Host", "example.com"), ct.Header("User-Agent", visitorAgent), ct.Header("Accept", "text/html")}

// makeOverrides makes one override of each kind, a removal and a reset, and returns what follows from them.
func makeOverrides(t *testing.T, c *ct.Caddy) []step {
	postAdmin(t, c, "ban", `{"target": "198.51.100.0/24", "for": "1h", "reason": "credential stuffing"}`)
	postAdmin(t, c, "exempt", `{"target": "192.0.2.50", "for": "1h"}`)
	postAdmin(t, c, "exempt", `{"target": "192.0.2.51", "policy": "set", "for": "1h"}`)
	postAdmin(t, c, "set", `{"policy": "set", "rate": "2/h"}`)
	postAdmin(t, c, "set", `{"policy": "set", "rate": "1/h", "key": "192.0.2.52"}`)
	postAdmin(t, c, "set", `{"policy": "tier", "rate": "2/h", "tier": "guest"}`)
	postAdmin(t, c, "mode", `{"policy": "mode", "mode": "log_only", "for": "2h"}`)
	postAdmin(t, c, "set", `{"policy": "shop", "mode": "enforce", "rate": "1/h", "burst": 2, "deny_cidr": ["192.0.2.60"], "deny_user_agent": ["bot"], "require_user_agent": true}`)
	postAdmin(t, c, "grant", `{"policy": "billed", "key": "granted", "amount": 1, "reason": "ticket"}`)
	c.Admin("/guard/overrides/"+postAdmin(t, c, "ban", `{"target": "203.0.113.7", "for": "1h"}`).ID, ct.Method("DELETE"))
	postAdmin(t, c, "reset", `{"target": "192.0.2.70"}`)
	return []step{
		{"/set", "198.51.100.7", "", "operator_ban"},
		{"/set", "192.0.2.50", "", "ok ok ok"},
		{"/set", "192.0.2.51", "", "ok ok ok"},
		{"/set", "192.0.2.52", "", "ok rate_limit"},
		{"/set", "203.0.113.7", "", "ok ok rate_limit"},
		{"/tier", "192.0.2.53", "guest", "ok ok rate_limit"},
		{"/mode", "192.0.2.1", "", "ok ok"},
		{"/billed", "192.0.2.1", "granted", "ok ok ok rate_limit"},
		{"/shop", "192.0.2.60", "", "deny_cidr"},
		{"/shop", "192.0.2.1", "", "ok ok rate_limit"},
	}
}

// plan fills in the config and what must follow, and returns the traffic that leads there.
func (s *stored) plan() (traffic []step) {
	const client = "192.0.2.1"
	traffic = []step{
		{"/inline", client, "", "ok ok"}, {"/saved_inline", client, "", "ok ok"}, {"/zone", client, "", "ok ok"}, {"/defense", client, "", "ok ok ok"},
		{"/line", client, "", "ok"}, {"/late", client, "", "ok"}, {"/saved_late", client, "", "ok"},
		{"/trap", "2001:db8:5::1", "", "rate_limit"}, {"/scan", "192.0.2.5", "a", "ok rate_limit"},
	}
	// The slot and the line come first, while their leases last.
	s.Counts = []step{
		{"/slots", client, "", "concurrency"}, {"/line", client, "", "rate_limit"},
		{"/inline", client, "", "ok rate_limit"}, {"/zone", client, "", "ok rate_limit"}, {"/defense", client, "", "ok rate_limit"},
		{"/late_rest", client, "", "ok"}, {"/late", client, "", "rate_limit"},
	}
	s.Saved = []step{{"/saved_inline", client, "", "ok rate_limit"}, {"/saved_late_rest", client, "", "ok"}, {"/saved_late", client, "", "rate_limit"}}
	s.Banned = []step{{"/set", "2001:db8:5::2", "", "banned_everywhere"}, {"/set", "192.0.2.5", "", "banned_everywhere"}}

	policies, sites := storedPolicies, storedSites
	add := func(name, options string, before, after []step) {
		for _, home := range []struct {
			prefix, option string
			follows        *[]step
		}{{"", "store default", &s.Counts}, {"saved_", "persist", &s.Saved}} {
			policies += fmt.Sprintf("\nrate_limit %s {\n%s\n%s\n}", home.prefix+name, home.option, options)
			sites += fmt.Sprintf("\nrate_limit /%s %[1]s", home.prefix+name)
			for i, next := range slices.Concat(before, after) {
				next.Path = "/" + home.prefix + name
				if i < len(before) {
					traffic = append(traffic, next)
				} else {
					*home.follows = append(*home.follows, next)
				}
			}
		}
	}
	for _, p := range storedScenario {
		add(p.name, p.options, []step{{"", p.client, p.token, p.before}}, []step{{"", p.client, p.token, p.after}})
	}
	for _, p := range storedStories {
		add(p.name, p.options, p.before, p.after)
	}
	// An inline policy is named after its site, so the port stays out of the site's address.
	s.Config = strings.NewReplacer(":$PORT {", "http://example.com {", "servers {", "http_port $PORT\nservers {").Replace(ct.Site(policies, sites))
	return traffic
}

func recordStored(t *testing.T) (s stored) {
	avoidMidnight()
	traffic := s.plan()
	var entered atomic.Bool
	done := make(chan struct{})
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		entered.Store(true)
		<-done
	}))
	defer upstream.Close()
	defer close(done)

	// An earlier config leaves a copy that is no longer in use.
	redis, c := redistest.Start(t, redistest.Options{}), ct.New(t)
	stored{Config: ct.Site("store default redis $REDIS", "ip_acl deny_url http://lists.test/earlier")}.start(t, c, redis, "")
	c.Shutdown()
	s.start(t, c, redis, upstream.Listener.Addr().String())
	s.Pass = challengetest.Solve(challengetest.Puzzle(t, c.Want(403, "/challenged", asVisitor...).Body))
	take(t, c, traffic)
	c.Want(200, "/saved_nearly_banned", ct.From("192.0.2.6"), ct.Header("Host", "example.com"), ct.Header("Sec-Fetch-Site", "cross-site"))
	// A page could have caused this offence, so its ban is doubtful.
	c.Get("/trap", ct.From("192.0.2.7"), ct.Header("Host", "example.com"), ct.Header("Sec-Fetch-Site", "cross-site"))

	// After a save, later records replace earlier ones: a reset, a second offence, and
	// a default window whose second event comes late.
	const twoSaves = 4500 * time.Millisecond
	time.Sleep(twoSaves)
	s.Overridden = makeOverrides(t, c)
	take(t, c, []step{{"/scan", "192.0.2.5", "a", "rate_limit"}, {"/late", "192.0.2.1", "", "ok"}, {"/saved_late", "192.0.2.1", "", "ok"}})
	time.Sleep(twoSaves)

	for _, path := range []string{"/slots", "/line"} {
		go func() { _, _ = c.Try(path, step{Client: "192.0.2.1"}.options()...) }() // it ends with the test
	}
	ct.Eventually(t, "a request in flight, and one that waits", func() bool { return entered.Load() && len(redis.Keys("*}q*")) > 0 })
	s.Time = time.Now().UTC()
	s.Overrides, s.Bans = c.Admin("/guard/overrides").Body, c.Admin("/guard/bans").Body
	s.Usage, s.SavedUsage = c.Admin("/guard/usage?policy="+billed).Body, c.Admin("/guard/usage?policy=saved_"+billed).Body
	for _, name := range slices.Sorted(slices.Values(redis.Keys("*"))) {
		if !strings.Contains(name, ":probe:") {
			s.Keys = append(s.Keys, copyKey(t, redis, name))
		}
	}
	c.Stop()
	s.Document, s.Files = readFile(t, c.Path(documentFile)), map[string][]byte{}
	must(t, fs.WalkDir(os.DirFS(c.Path(guardFolder)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != "overrides.json" {
			s.Files[name], err = os.ReadFile(filepath.Join(c.Path(guardFolder), name))
		}
		return err
	}))
	return s
}

func copyKey(t *testing.T, redis *redistest.Server, name string) storedKey {
	key := storedKey{Name: name, Type: redis.Text("TYPE", name), LifeMS: redis.Int("PTTL", name)}
	// A script's reply is a flat list under either version of the protocol.
	read := map[string]string{
		"string": "{redis.call('GET', KEYS[1])}",
		"list":   "redis.call('LRANGE', KEYS[1], 0, -1)",
		"zset":   "redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')",
		"hash":   "redis.call('HGETALL', KEYS[1])",
	}[key.Type]
	values, err := redis.Do("EVAL", "return "+read, "1", name).AsStrSlice()
	must(t, err)
	for _, value := range values {
		if !key.isText() {
			value = hex.EncodeToString([]byte(value))
		}
		key.Values = append(key.Values, value)
	}
	return key
}
