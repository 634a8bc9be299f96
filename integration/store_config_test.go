package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

func TestStoreOverTLSShowsNoCredential(t *testing.T) {
	t.Parallel()
	const user, password = "caddy-user", "p@ss/w0rd{x}"
	server := redistest.Start(t, redistest.Options{TLS: true, Password: "root", Config: []string{
		fmt.Sprintf("user %s on >%s ~guard:* +@all", user, password),
	}})
	config := func(password string) string {
		return outageConfig(storeAt(server.URL(), "ca_file "+server.CAFile+"\nusername {env.STORE_USER}\npassword {env."+password+"}"))
	}
	c := ct.New(t)
	c.Env = []string{"STORE_USER=" + user, "RIGHT=" + password, "WRONG=not-" + password, "WHOLE=rediss://" + user + ":w0rd@" + server.Addr}
	c.ExpectError(storeDownLine)
	c.Start(config("RIGHT"))
	wantStoreInCharge(c, "192.0.2.1")

	c.Reload(config("WRONG"))
	c.WantLogs(1, storeDownLine, "WRONGPASS")
	c.Reload(outageConfig(storeAt("{env.WHOLE}", "")))
	c.WantLogs(1, storeDownLine, "set ca_file", "rediss://"+server.Addr)

	shown := c.LogText()
	for _, path := range []string{"/config/", "/metrics", "/guard/status"} {
		shown += c.Admin(path).Body
	}
	if strings.Contains(shown, "w0rd") || strings.Contains(shown, user) {
		t.Errorf("a credential shows in:\n%s", shown)
	}
}

func TestStoreConnectionsSurviveReloadsAndValidateMakesNone(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	// Asking is itself a connection.
	asked := 0
	connections := func() int {
		received, _ := strconv.Atoi(server.Info("total_connections_received"))
		asked++
		return received - asked
	}
	config := outageConfig(storeAt(server.URL(), ""))
	c, before := ct.New(t), connections()
	if _, stderr, err := c.Run("validate", "--config", c.WriteConfig(config)); err != nil || connections() != before {
		t.Fatalf("validate failed or connected: %v\n%s", err, stderr)
	}

	c.Start(config)
	c.Want(200, "/deny")
	for range 5 {
		c.Reload(config)
		c.WantLoadError(ct.Site(storeAt(server.URL(), ""), "rate_limit missing"), "missing")
	}
	c.WantEach([]int{200, 429}, "/deny")
	if made := connections() - before; made != 1 {
		t.Errorf("%d connections were made, want 1", made)
	}
	c.WantLogs(1, storeUpLine)

	c.Reload(ct.Site("", ""))
	ct.Eventually(t, "the removed store to disconnect", func() bool { return server.Info("connected_clients") == "1" })
}

func TestStoreMistakesFailTheLoad(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	c := ct.Start(t, fmt.Sprintf(`{"apps": {
		"guard": {
			"stores": {"default": {"type": "redis", "url": %q, "timeout": "30s"}},
			"rate_limiters": {"api": {"rate": "1/d", "keys": ["client_ip"], "store": "default"}}
		},
		"http": {"servers": {"site": {"listen": ["127.0.0.1:$PORT"], "routes": [{"handle": [
			{"handler": "rate_limit", "policies": ["api"]}, {"handler": "static_response"}
		]}]}}}
	}}`, server.URL()))
	c.Want(200, "/")

	store := storeAt(server.URL(), "")
	for definitions, texts := range map[string][]string{
		store + storedLimiter("dns 5/s", "unit datagrams"):  {"datagram", "unit sessions"},
		store + "rate_limit api 5/s {\nstore defualt\n}":    {"defualt", "default"}, //nolint:misspell // the mistake under test
		"rate_limit api 5/s {\non_store_error deny\n}":      {"store <name>"},
		storeAt(server.Addr, ""):                            {"Caddyfile:", "redis://"},
		storeAt("{env.GUARD_TEST_UNSET}", ""):               {"Caddyfile:", "url"},
		storeAt("redis://u:hunter2%@"+server.Addr, ""):      {"percent-encode"},
		storeAt(server.URL(), "ca_file ca.pem"):             {"rediss://"},
		storeAt("rediss://"+server.Addr, "ca_file ca.pem"):  {"ca.pem", "no such file"},
		storeAt(server.URL(), "sentinel_password hunter2"):  {"sentinel_master"},
		"store default memcached " + server.URL():           {"memcached", "redis"},
		"store default redis " + server.URL() + " hunter2x": {"<name> redis <url>"},
	} {
		c.WantLoadError(ct.Site(definitions, ""), texts...)
	}
	if strings.Contains(c.LogText(), "hunter2") {
		t.Error("a password shows in the log")
	}
	c.Want(429, "/")
}
