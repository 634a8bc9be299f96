package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// userOfTenant makes each client a user of the same tenant.
func userOfTenant(client int) []ct.Option {
	return []ct.Option{ct.Header("X-User", strconv.Itoa(client)), ct.Header("X-Tenant", "acme")}
}

func fleetConfig(store, backend string) string {
	return ct.Site(store+
		storedLimiter("window 100/d", "")+
		storedLimiter("token 1/d", "burst 100")+
		storedLimiter("log 100/d", "algorithm sliding_log")+
		storedLimiter("user 3/d", "key header:X-User")+
		storedLimiter("tenant 100/d", "key header:X-Tenant")+
		storedLimiter("budget 25/d", "")+
		storedLimiter("plan 1/d", "key header:X-User\ntier header:X-Plan {\npro 3/d\n}")+
		storedLimiter("login 5/d", "count_status 401")+
		storedLimiter("strict 1/m", "ban 1h"), `
		rate_limit /window window
		rate_limit /token token
		rate_limit /log log
		rate_limit /group user tenant
		rate_limit /user user
		rate_limit /cheap budget
		rate_limit /costly budget {
			cost 10
		}
		rate_limit /plan plan
		rate_limit /strict strict
		rate_limit /login login
		route /login {
			reverse_proxy `+backend+`
		}`)
}

func checkFleetIsExact(t *testing.T, fleet []*ct.Caddy) {
	for _, path := range []string{"/window", "/token", "/log"} {
		if admitted := admittedByFleet(t, fleet, 4, path, nil); admitted != 100 {
			t.Errorf("%s admitted %d, want 100", path, admitted)
		}
	}
	if admitted := admittedByFleet(t, fleet, 3, "/group", userOfTenant); admitted != 100 {
		t.Errorf("the tenant got %d, want 100", admitted)
	}
	// Requests that the tenant refused cost their users nothing.
	if left := admittedByFleet(t, fleet, 3, "/user", userOfTenant); left != 64*3-100 {
		t.Errorf("the users had %d left, want %d", left, 64*3-100)
	}
}

func TestStoreGivesAFleetOneQuota(t *testing.T) {
	t.Parallel()
	server, backend := redistest.Start(t, redistest.Options{}), startStoreBackend(t)
	config := fleetConfig(storeAt(server.URL(), ""), backend.address)
	fleet := startStoreFleet(t, 3, config)
	a, b, c := fleet[0], fleet[1], fleet[2]
	checkFleetIsExact(t, fleet)

	a.Want(200, "/costly")
	b.Want(200, "/costly")
	c.Want(429, "/costly")
	c.WantEach([]int{200, 200, 200, 200, 200, 429}, "/cheap")

	user, pro := ct.Header("X-User", "ada"), ct.Header("X-Plan", "pro")
	a.WantEach([]int{200, 429}, "/plan", user)
	b.WantEach([]int{200, 200, 429}, "/plan", user, pro)

	a.WantEach([]int{200, 429}, "/strict")
	if wait, _ := strconv.Atoi(b.Want(429, "/strict").Header.Get("Retry-After")); wait < 3000 {
		t.Errorf("another node says to wait %d s, want the ban's hour", wait)
	}

	// With one guess left, each good login must be refunded before the next begins.
	a.WantEach([]int{401, 401, 401, 401}, "/login?wrong")
	for i := range 30 {
		fleet[i%3].Want(200, "/login")
	}
	b.Want(401, "/login?wrong")
	c.Want(429, "/login")
	if calls := backend.calls.Load(); calls != 35 {
		t.Errorf("the backend was called %d times, want 35", calls)
	}

	for _, node := range fleet {
		node.Stop()
	}
	a.Start(config)
	for _, path := range []string{"/window", "/token", "/log", "/strict", "/login"} {
		a.Want(429, path)
	}
	a.Want(200, "/window", ct.From("192.0.2.1"))
}

func TestStoreOnACluster(t *testing.T) {
	t.Parallel()
	servers := redistest.StartCluster(t)
	store := storeAt(servers[0].URL(), "address "+servers[1].Addr)
	fleet := startStoreFleet(t, 2, fleetConfig(store, startStoreBackend(t).address))
	checkFleetIsExact(t, fleet)
	for _, server := range servers {
		if keys := server.Int("DBSIZE"); keys < 5 {
			t.Errorf("%s holds %d keys", server.Addr, keys)
		}
	}
	fleet[0].WantLogs(1, storeUpLine, `"mode":"cluster"`)
}

func TestStoreHoldsOnlyHashesThatExpireAndSeesLittleTraffic(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	config := ct.Site(storeAt(server.URL(), "prefix shop")+
		storedLimiter("address 50/d", "")+
		storedLimiter("token 99/d", "key header:Authorization\nburst 99")+
		storedLimiter("session 99/d", "key cookie:session\nalgorithm sliding_log"),
		"rate_limit address token session")
	// The store named default would also be polled for overrides.
	c := ct.Start(t, strings.ReplaceAll(config, "store default", "store counts"))
	c.WantLogs(1, storeUpLine)
	client := []ct.Option{ct.From("192.0.2.77"), ct.Header("Authorization", "Bearer s3cret"), ct.Header("Cookie", "session=c00kie")}
	// Each second also brings a probe, and may bring a recheck.
	wantRuns := func(most, perSecond, requests, status int) {
		t.Helper()
		began, before := time.Now(), server.Calls("evalsha")
		for range requests {
			c.Want(status, "/", client...)
		}
		runs := server.Calls("evalsha") - before
		if most += perSecond * (1 + int(time.Since(began).Seconds())); runs > most {
			t.Errorf("%d requests with status %d ran the script %d times, want at most %d", requests, status, runs, most)
		}
	}
	wantRuns(50, 1, 50, 200)
	wantRuns(1, 2, 300, 429)

	keys := server.Keys("*")
	if len(server.Keys("shop:v1:{*")) != 3 {
		t.Errorf("want a key for each of three limiters, got %q", keys)
	}
	for _, key := range keys {
		stored := key + server.Text("DUMP", key)
		for _, raw := range []string{"s3cret", "c00kie", "192.0.2", "\xc0\x00\x02\x4d"} {
			if strings.Contains(stored, raw) {
				t.Errorf("%s holds %q", key, raw)
			}
		}
		if !strings.HasPrefix(key, "shop:v1:") || server.Int("PTTL", key) <= 0 {
			t.Errorf("%s lacks the prefix, the version or an expiry", key)
		}
	}
}

func TestStoreLeasesAreRenewedAndLapseWithTheirNode(t *testing.T) {
	t.Parallel()
	server, backend := redistest.Start(t, redistest.Options{}), startStoreBackend(t)
	config := func(prefix string) string {
		return ct.Site(storeAt(server.URL(), "prefix "+prefix)+storedLimiter("slots", "key path\nconcurrent 1"),
			fmt.Sprintf("rate_limit slots\nroute {\nreverse_proxy %s\n}", backend.address))
	}
	fleet := startStoreFleet(t, 3, config("guard"))
	living, dying, other := fleet[0], fleet[1], fleet[2]
	for i := range 30 {
		fleet[i%3].Want(200, "/short")
	}

	// The living node's lease is the older, so without renewal it would lapse
	// first. Its request also outlives its config and that config's store.
	status := backend.hold(t, living, "/living")
	backend.hold(t, dying, "/dying")
	living.Reload(config("elsewhere"))
	other.Want(429, "/living")
	other.Want(429, "/dying")
	dying.Stop()
	ct.Eventually(t, "the dead node's slot", func() bool { return other.Get("/dying").Status == 200 })
	other.Want(429, "/living")

	close(backend.finish)
	if got := <-status; got != 200 {
		t.Errorf("the held request got %d", got)
	}
	other.Want(200, "/living")
}
