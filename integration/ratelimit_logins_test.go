package integration

import (
	"fmt"
	"maps"
	"net/url"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

func TestParallelLoginsWaitForTheOutcomes(t *testing.T) {
	inMemoryAndInAStore(t, func(t *testing.T, o operator, backend *limitBackend) {
		statuses := make(chan int, 28)
		send := func(count int, target, from string) {
			for range count {
				go func() { statuses <- o.Get(target, ct.From(from)).Status }()
			}
		}
		send(8, "/login?hold", "203.0.113.1")
		send(20, "/login?hold&status=401", "203.0.113.2")
		backend.awaitCalls(t, 10)
		select {
		case status := <-statuses:
			t.Errorf("a login got %d before any outcome was known", status)
		case <-time.After(200 * time.Millisecond):
		}
		backend.finish()
		got := map[int]int{}
		for range 28 {
			got[<-statuses]++
		}
		if want := map[int]int{200: 8, 401: 5, 429: 15}; !maps.Equal(got, want) {
			t.Errorf("the statuses are %v, want %v", got, want)
		}
		ct.Eventually(t, "the guesser's ban", func() bool { return len(o.bans("").Bans) > 0 })
		if bans := o.bans("").Bans; len(bans) != 1 || bans[0].Client != "203.0.113.2" {
			t.Errorf("the bans are %+v", bans)
		}
	})
}

func TestALoginWaitsForThoseOnAnotherNode(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	fleet := startStoreFleet(t, 2, guardedSite(backend, storeAt(redistest.Start(t, redistest.Options{}).URL(), ""), "store default"))
	statuses := make(chan int, 8)
	for n := range 8 {
		go func() { statuses <- fleet[n/5].Get("/login?hold", ct.From("203.0.113.1")).Status }()
		if n == 4 {
			backend.awaitCalls(t, 5)
		}
	}
	time.AfterFunc(200*time.Millisecond, backend.finish)
	limitWantStatuses(t, statuses, 8, 200)
}

func TestOurOwnAnswersAreNoFailedLogin(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", `route {
		rate_limit 2/h {
			count_status 4xx
			ban 1h everywhere
		}
		ip_acl /puzzle deny all {
			action challenge
		}
		ip_acl /denied deny all
		ip_acl /dropped deny all {
			action drop
		}
		rate_limit /limited 1/h
		respond /wrong 401
	}
	handle_errors 403 {
		respond "shaped" 403
	}`))
	visitor := ct.From("203.0.113.1")
	c.WantEach([]int{403, 403, 403, 403}, "/puzzle", visitor, ct.Header("Accept", "text/html"))
	c.WantEach([]int{403, 403, 403, 403}, "/denied", visitor)
	c.WantEach([]int{200, 429, 429, 429}, "/limited", visitor)
	for range 4 {
		if _, err := c.Try("/dropped", visitor); err == nil {
			t.Error("a drop was answered")
		}
	}
	c.WantEach([]int{401, 401, 429, 403}, "/wrong", visitor)
}

func TestAskingForCredentialsIsNoFailureInAnyScheme(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", `rate_limit 2/h {
		count_status 401
	}
	header WWW-Authenticate {query.ask}
	respond /ask 401`))
	for n, sent := range []struct {
		ask     string
		option  ct.Option
		counted bool
	}{
		{`Bearer realm="tokens"`, ct.Method("GET"), false},
		{`Digest realm="files", nonce="a"`, ct.Post("text/plain", "an upload"), false},
		{`Negotiate`, ct.Method("GET"), false},
		{`Digest realm="files", stale="true"`, ct.Header("Authorization", "Digest x"), false},
		{`NTLM TlRMTVNTUAACAAAA`, ct.Header("Authorization", "NTLM TlRMTVNTUAABAAAA"), false},
		{`Bearer realm="tokens"`, ct.Header("Authorization", "Bearer guess"), true},
		{`Digest realm="files", nonce="a"`, ct.Header("Authorization", "Digest x"), true},
		{`Bearer realm="tokens"`, ct.Post(limitFormType, "password=guess"), true},
		{`ApiKey`, ct.Header("X-Api-Key", "guess"), true},
		{`Bearer error="invalid_token"`, ct.Header("Cookie", "session=guess"), true},
	} {
		target, from := "/ask?ask="+url.QueryEscape(sent.ask), ct.From(fmt.Sprint("203.0.113.", n+1))
		c.WantEach([]int{401, 401}, target, from, sent.option)
		if status := c.Get("/", from).Status; (status == 429) != sent.counted {
			t.Errorf("%s in case %d: the next request got %d", sent.ask, n+1, status)
		}
	}
}
