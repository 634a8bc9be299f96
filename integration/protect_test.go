package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// askEach asks for paths that the backend answers with one status, and returns how many reached it.
func askEach(c *ct.Caddy, status int, from string, paths ...string) (reached int) {
	for _, path := range paths {
		if c.Get(fmt.Sprint(path, "?status=", status), ct.From(from)).Status == status {
			reached++
		}
	}
	return reached
}

func numberedPaths(format string, count int) (paths []string) {
	for n := range count {
		paths = append(paths, fmt.Sprintf(format, n))
	}
	return paths
}

func TestBanScanners(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	config := backend.site("", "ban_scanners {\nname site\ntrap /secret\npath /v2/* none\nexempt 192.0.2.200\n}") + "\n:$PORT2 {\nrespond other\n}\n"
	o := operate(t, config)
	wordpress := []string{"/wp-login.php", "/xmlrpc.php", "/wp-admin/", "/wp-admin/edit.php", "/wp-admin/post.php"}
	for n, c := range []struct {
		who     string
		status  int
		paths   []string
		reached int
		banned  bool
	}{
		{"a trap that the site serves", 200, []string{"/.env"}, 0, true},
		{"a trap in another spelling", 200, []string{"/x/..;/.GIT/config"}, 0, true},
		{"a trap of the site's own", 200, []string{"/secret"}, 0, true},
		{"a forge's reader", 200, []string{"/ann/app/raw/.env", "/ann/app.git/HEAD", "/.well-known/security.txt", "/.gitignore"}, 4, false},
		{"WordPress's owner", 200, wordpress, 5, false},
		{"a prober", 404, wordpress, 3, true},
		{"someone at the wrong site", 404, slices.Repeat(wordpress[:1], 5), 5, false},
		{"a dozen dead links", 404, numberedPaths("/old/%d", 12), 12, false},
		{"one dead feed", 404, slices.Repeat([]string{"/feed"}, 40), 40, false},
		{"a scan", 404, numberedPaths("/backup%d.zip", 60), 30, true},
		{"a registry's client", 404, numberedPaths("/v2/app/blobs/%d", 40), 40, false},
		{"a scan that passes through the registry", 404, numberedPaths("/v2/..;/%d", 40), 30, true},
	} {
		from := fmt.Sprint("203.0.113.", n+1)
		reached := askEach(o.Caddy, c.status, from, c.paths...)
		if banned := o.Get("http://127.0.0.1:$PORT2/", ct.From(from)).Status == 403; reached != c.reached || banned != c.banned {
			t.Errorf("%s: %d reached the site and banned is %v; want %d and %v", c.who, reached, banned, c.reached, c.banned)
		}
	}
	o.Want(200, "/.env", ct.From("192.0.2.200"))
	o.run("bans", "trap@site everywhere", "probe@site everywhere", "scan@site everywhere")

	// What `caddy adapt` shows is the whole of it.
	adapted, _, err := o.Run("adapt", "--config", o.WriteConfig(config))
	if err != nil || strings.Count(adapted, `"handler":"rate_limit"`) != 3 || !strings.Contains(adapted, `"later_bans":["1d","7d"]`) {
		t.Fatalf("%v: %s", err, adapted)
	}
	o.Reload(adapted)
	o.Want(403, "/", ct.From("203.0.113.1"))
	o.Want(429, "/.git;x/HEAD", ct.From("198.51.100.1"))
}

func TestShorthandsTakeAModeAMatcherAndTheirOwnNumbers(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	o := operate(t, backend.site("", `
		@tried header X-Site tried
		@login query do=login
		ban_scanners @tried {
			mode log_only
		}
		protect_login @login {
			failures 2/h
		}
		handle_path /shop/* {
			protect_login /in /api/in {
				posts 1/h
			}
		}`))
	o.Want(200, "/.env", ct.From("203.0.113.1"))
	o.Want(200, "/.env", ct.From("203.0.113.2"), ct.Header("X-Site", "tried"))
	if bans := o.bans("").Bans; len(bans) != 1 || !bans[0].LogOnly || bans[0].Client != "203.0.113.2" {
		t.Errorf("the bans are %+v", bans)
	}
	post := ct.Method(http.MethodPost)
	o.WantEach([]int{401, 401, 429}, "/?do=login&status=401", post)
	o.WantEach([]int{401, 401, 401}, "/?do=edit&status=401", post)
	o.Want(200, "/shop/in", post)
	o.Want(403, "/shop/api/in/", post)
}

// signIn posts a login that the backend answers with a status, and returns what the client gets.
func signIn(c *ct.Caddy, from, account string, status int, more ...ct.Option) int {
	return c.Get(fmt.Sprint("/login?status=", status), append(more, ct.From(from), ct.Post("application/x-www-form-urlencoded", "email="+account))...).Status
}

func signInOften(times int, try func(n int) int, status int) (answered int) {
	for n := range times {
		if try(n) == status {
			answered++
		}
	}
	return answered
}

func TestProtectLoginWhateverAFailureAnswers(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	o := operate(t, backend.site("challenge {\ndifficulty 4\n}", "protect_login /login\nip_acl /puzzle deny all {\naction challenge\n}"))
	for n, c := range []struct{ failure, guesses, withPass int }{{200, 20, 80}, {302, 20, 80}, {401, 10, 0}, {422, 10, 0}} {
		from := fmt.Sprint("203.0.113.", n+1)
		guesses := signInOften(30, func(int) int { return signIn(o.Caddy, from, "ann", c.failure) }, c.failure)
		pass := ct.Header("Cookie", challengetest.Earn(t, o.Get("/puzzle", ct.From(from), ct.Header("Accept", "text/html")).Body))
		withPass := signInOften(90, func(int) int { return signIn(o.Caddy, from, "ann", c.failure, pass) }, c.failure)
		if guesses != c.guesses || withPass != c.withPass {
			t.Errorf("failing with %d: %d guesses and %d more with a pass, want %d and %d", c.failure, guesses, withPass, c.guesses, c.withPass)
		}
		o.Want(200, "/login", ct.From(from), ct.Header("Accept", "text/html"))
		o.Want(429, "/LOGIN;x", ct.From(from), ct.Method("post"), pass)
	}
	if bans := o.bans("").Bans; len(bans) != 2 || bans[0].Everywhere {
		t.Errorf("the bans are %+v", bans)
	}
	// A guesser's own account does not wipe its slate.
	if got := signInOften(15, func(int) int {
		signIn(o.Caddy, "198.51.100.1", "eve", 200)
		return signIn(o.Caddy, "198.51.100.1", "ann", 401)
	}, 401); got != 10 {
		t.Errorf("%d guesses between good logins", got)
	}
}

func TestStrangersCannotLockTheOwnerOut(t *testing.T) {
	t.Parallel()
	for _, place := range []string{"memory", "store"} {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			definitions, storeLine := "", ""
			if place == "store" {
				definitions, storeLine = storeAt(redistest.Start(t, redistest.Options{}).URL(), ""), "store default"
			}
			config := startLimitBackend(t).site(definitions, "protect_login /login {\nuser form:email\n"+storeLine+"\n}")
			o := operate(t, config)
			const home = "192.0.2.1"
			want := func(what string, got, want int) {
				t.Helper()
				if got != want {
					t.Errorf("%s: %d, want %d", what, got, want)
				}
			}
			strangers := func(account string, status int) int {
				return signInOften(30, func(n int) int { return signIn(o.Caddy, fmt.Sprintf("203.0.%d.%d", status%100, n+1), account, status) }, status)
			}
			// Each success forgets the four mistakes before it, in the shared count and then in the address's own.
			for range 2 {
				want("mistakes", signInOften(4, func(int) int { return signIn(o.Caddy, home, "ann", 401) }, 401), 4)
				want("the owner", signIn(o.Caddy, home, "ann", 302), 302)
			}
			want("a redirect to the right path", signIn(o.Caddy, "203.0.1.1", "ann", 308), 308)
			want("guesses from many addresses", strangers("Ann", 401), 5)
			want("the owner at home", signIn(o.Caddy, home, "ann", 302), 302)
			want("a guess after that", signIn(o.Caddy, "203.0.1.1", "ann", 401)/100, 4)
			want("another account", signIn(o.Caddy, "203.0.1.2", "bob", 302), 302)

			planted := func(int) int {
				return signIn(o.Caddy, "203.0.1.2", "bob", 401, ct.Header("Sec-Fetch-Site", "cross-site"))
			}
			want("posts that a stranger's page has his browser send", signInOften(6, planted, 401), 2)
			want("that owner after those", signIn(o.Caddy, "203.0.1.2", "bob", 302), 302)

			// This application's failures look like its successes.
			want("the owner", signIn(o.Caddy, home, "cat", 200), 200)
			want("guesses from many addresses", strangers("cat", 200), 19)

			o.Exit()
			o.Start(config)
			if place == "store" {
				awaitStoreState(t, o.Caddy, true)
			}
			want("a stranger after a restart", signIn(o.Caddy, "198.51.100.9", "ann", 302), 403)
			want("the owner after a restart", signIn(o.Caddy, home, "ann", 302), 302)
			want("the other owner", signIn(o.Caddy, home, "cat", 200), 200)
			o.run("reset ann")
			want("the owner abroad, after a reset", signIn(o.Caddy, "198.51.100.9", "ann", 302), 302)
		})
	}
}

func TestBeingSentBackToTheLoginClearsNothingAndEarnsNoTrust(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, startLimitBackend(t).site("", "protect_login /login {\nuser form:email\n}"))
	for n, step := range []struct {
		path, location string
		guesses        int
	}{
		{"/login/", "/login", 1}, {"/LOGIN", "/login", 1}, {"/login.json", "/login", 1}, {"/login", "/login?error", 1},
		{"/login", "/home", 5}, {"/login/", "/home", 5},
	} {
		account, from := fmt.Sprint("user", n), fmt.Sprint("192.0.2.", n+1)
		guess := func(i int) int { return signIn(c, fmt.Sprintf("203.0.%d.%d", n, i+1), account, 401) }
		signInOften(4, guess, 401)
		c.Get(step.path+"?status=302&to="+step.location, ct.From(from), ct.Post(limitFormType, "email="+account))
		guesses := signInOften(6, guess, 401)
		if trusted := signIn(c, from, account, 401) == 401; guesses != step.guesses || trusted != (step.guesses == 5) {
			t.Errorf("after a redirect from %s to %s: %d more guesses, want %d; trusted: %v", step.path, step.location, guesses, step.guesses, trusted)
		}
	}
}

func TestClearStatusForgetsOnlyThatKeysFailures(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, startLimitBackend(t).site("", "rate_limit /login 3/h {\nkey client_ip form:email\ncount_status 401\nclear_status 2xx\n}"))
	var got []int
	for _, step := range []struct {
		account string
		status  int
	}{
		{"ann", 401}, {"ann", 401}, {"ann", 200}, {"ann", 401}, {"ann", 401}, {"eve", 200}, {"ann", 500}, {"ann", 401}, {"ann", 200},
	} {
		got = append(got, signIn(c, "192.0.2.1", step.account, step.status))
	}
	if want := []int{401, 401, 200, 401, 401, 200, 500, 401, 429}; !slices.Equal(got, want) {
		t.Errorf("the statuses are %v, want %v", got, want)
	}
}
