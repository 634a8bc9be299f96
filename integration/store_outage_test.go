package integration

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// outageConfig has a path for each on_store_error; /allow shows the default.
func outageConfig(store string) string {
	return ct.Site(store+
		storedLimiter("open 2/d", "on_store_error allow")+
		storedLimiter("local 2/d", "on_store_error local")+
		storedLimiter("closed 2/d", "on_store_error deny"), `
		rate_limit /allow open
		rate_limit /local local
		rate_limit /deny closed`)
}

func wantStoreInCharge(c *ct.Caddy, client string) {
	for _, path := range []string{"/allow", "/local", "/deny"} {
		c.WantEach([]int{200, 200, 429}, path, ct.From(client))
	}
}

func wantOnStoreError(t *testing.T, c *ct.Caddy, client string) {
	t.Helper()
	before := c.Metric("caddy_guard_decisions_total", "policy=open", "result=fail_open")
	c.WantEach([]int{200, 200, 200}, "/allow", ct.From(client))
	c.WantDecisions(before+3, "policy=open", "result=fail_open")
	c.WantEach([]int{200, 200, 429}, "/local", ct.From(client))
	if refusal := c.Want(503, "/deny", ct.From(client)); refusal.Header.Get("Retry-After") != "1" {
		t.Errorf("the 503 has the headers %v", refusal.Header)
	}
}

func TestStoreOutagesUnderEachSetting(t *testing.T) {
	t.Parallel()
	// The cases mostly wait, so they run together whatever -parallel says.
	var cases sync.WaitGroup
	defer cases.Wait()
	for name, outage := range map[string]struct {
		begin, end func(*redistest.Server)
		timeout    time.Duration
	}{
		"killed and restarted": {(*redistest.Server).Kill, (*redistest.Server).Restart, 30 * time.Second},
		"frozen":               {(*redistest.Server).Freeze, (*redistest.Server).Thaw, 2 * time.Second},
		"out of memory":        {(*redistest.Server).FillMemory, (*redistest.Server).FreeMemory, 30 * time.Second},
	} {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				server := redistest.Start(t, redistest.Options{})
				c := ct.Start(t, outageConfig(fmt.Sprintf("store default redis %s {\ntimeout %s\n}\n", server.URL(), outage.timeout)))
				c.ExpectError(storeDownLine)
				awaitStoreState(t, c, true)
				wantStoreInCharge(c, "192.0.2.1")
				c.WantEach([]int{200, 200}, "/deny", ct.From("192.0.2.9"))

				outage.begin(server)
				wantOnStoreError(t, c, "192.0.2.2")
				awaitStoreState(t, c, false)
				o := operator{c, t}
				o.wantCondition("open", "StoreDown", `"default" at `+server.URL(), "served uncounted", "stay refused")
				o.wantCondition("local", "StoreDown", "each allows the whole limit")
				o.wantCondition("closed", "StoreDown", "are all refused")
				// This client was refused before, and its recheck is due.
				time.Sleep(time.Second)
				for _, path := range []string{"/allow", "/local", "/deny"} {
					c.WantEach([]int{429, 429, 429}, path, ct.From("192.0.2.1"))
				}
				// Were each of these to wait, they would outlast the test's patience.
				began := time.Now()
				for range 40 {
					c.Want(503, "/deny", ct.From("192.0.2.2"))
				}
				if time.Since(began) > ct.Patience {
					t.Error("requests still wait with the breaker open")
				}

				outage.end(server)
				awaitStoreState(t, c, true)
				o.wantCondition("open", "Enforcing")
				// Of the outage's requests, only those that memory counted are charged.
				c.WantEach([]int{200, 200, 429}, "/allow", ct.From("192.0.2.2"))
				c.WantEach([]int{200, 200, 429}, "/deny", ct.From("192.0.2.2"))
				c.Want(429, "/local", ct.From("192.0.2.2"))
				o.run("reset 192.0.2.2")
				c.WantEach([]int{200, 200, 429}, "/local", ct.From("192.0.2.2"))
				c.Want(429, "/deny", ct.From("192.0.2.9"))
				c.WantLogs(1, storeDownLine)
				c.WantLogs(2, storeUpLine)
			})
		})
	}
}

func TestStoreWithItsScriptsFlushedNeverFails(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	c := ct.Start(t, outageConfig(storeAt(server.URL(), "")))
	for _, path := range []string{"/allow", "/local", "/deny"} {
		for _, status := range []int{200, 200, 429} {
			server.Do("SCRIPT", "FLUSH")
			c.Want(status, path)
		}
	}
	c.WantDecisions(0, "result=fail_open")
	c.WantLogs(1, storeUpLine)
}

func TestStoreThatIsDownStopsNeitherStartNorReload(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	server.Kill()
	config := outageConfig(storeAt(server.URL(), ""))
	c := ct.Start(t, config)
	c.ExpectError(storeDownLine)
	wantOnStoreError(t, c, "192.0.2.1")
	c.Reload(config)
	c.Want(429, "/local", ct.From("192.0.2.1"))
	awaitStoreState(t, c, false)

	// From here on there is no traffic: the probes alone move the gauge.
	server.Restart()
	awaitStoreState(t, c, true)
	server.Freeze()
	c.Reload(outageConfig("store default redis " + server.URL() + "\n"))
	wantOnStoreError(t, c, "192.0.2.2")
	c.WantLogs(1, storeDownLine, "no answer within")
}

func TestStoreFollowsASentinelFailover(t *testing.T) {
	t.Parallel()
	set := redistest.StartSentinel(t, "data-secret", "sentinel-secret")
	c := ct.Start(t, outageConfig(storeAt(set.Sentinel.URL(),
		"sentinel_master "+redistest.MasterName+"\nsentinel_password sentinel-secret\npassword data-secret")))
	c.ExpectError(storeDownLine)
	c.Want(200, "/deny")
	set.AwaitReplication()
	set.Master.Kill()
	ct.Eventually(t, "the new master", func() bool { return c.Get("/deny", ct.From("192.0.2.1")).Status == 200 })
	c.WantEach([]int{200, 429}, "/deny")
	if role := set.Replica.Info("role"); role != "master" {
		t.Errorf("the replica's role is %s", role)
	}
}

func TestStoreExampleKeepsLoginsLimitedWhileItIsDown(t *testing.T) {
	t.Parallel()
	example, err := os.ReadFile("../examples/cluster/Caddyfile")
	if err != nil {
		t.Fatal(err)
	}
	server, backend := redistest.Start(t, redistest.Options{}), startStoreBackend(t)
	// The opening comment goes, as options are added to the first block.
	config := string(example[bytes.Index(example, []byte("\n{")):])
	var fleet [2]*ct.Caddy
	for i := range fleet {
		c := ct.New(t)
		// The timeout is one that a busy machine meets.
		c.Env = []string{"REDIS_URL=" + server.URL(), "REDIS_TIMEOUT=30s", "UPSTREAM=" + backend.address, c.WithPorts("SITE=:$PORT")}
		c.ExpectError(storeDownLine)
		fleet[i] = c.Start(config)
	}
	a, b := fleet[0], fleet[1]
	a.WantEach([]int{401, 401, 401}, "/login?wrong")
	b.WantEach([]int{401, 401, 429}, "/login?wrong")
	a.Want(200, "/exports/all")

	server.Kill()
	guesser := ct.Via("127.0.0.2")
	a.Want(200, "/login", guesser)
	a.WantEach([]int{401, 401, 401, 401, 401, 429}, "/login?wrong", guesser)
	a.Want(200, "/", guesser)
	a.Want(503, "/exports/all", guesser)
}
