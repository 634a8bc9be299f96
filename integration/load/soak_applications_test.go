package load

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"github.com/caddyguard/caddy-guard/internal/browsertest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// The four lines of docs/protect.md, before each application. It needs Debian's
// python3-django, dokuwiki, php-cli, dirb, hydra and chromium. The scanner and
// the guesser are aimed only at this test's own site on loopback.
func TestSoakRealApplications(t *testing.T) {
	soak(t)
	browser := browsertest.Start(t)
	for name, app := range applications {
		t.Run(name, func(t *testing.T) {
			s := startProtectedSite(t, app)
			person := s.newPerson(browser, "192.0.2.1")
			person.signIn(3)
			person.work()
			s.scan("203.0.113.1", "/usr/share/dirb/wordlists/common.txt")
			s.scan("203.0.113.2", "/usr/share/dirb/wordlists/small.txt")
			s.guess()
			s.Want(http.StatusForbidden, "/", ct.From("203.0.113.9"), ct.Header("User-Agent", "GPTBot/1.2"))
			person.work()
			if top := s.Admin("/guard/top").Body; strings.Contains(top, `"192.0.2.1"`) {
				t.Errorf("a policy objected to the person: %s", top)
			}

			// The twenty-first of an office signs in through the puzzle, and types nothing twice.
			const office = "198.51.100.1"
			for range 20 {
				s.Want(http.StatusFound, app.loginPath, ct.From(office), ct.Header("Cookie", app.cookie), ct.Post("application/x-www-form-urlencoded", s.form(account, password)))
			}
			before := s.Metric("caddy_guard_decisions_total", "result=passed")
			s.newPerson(browser, office).signIn(0)
			s.WantDecisions(before+1, "result=passed")
		})
	}
}

// protectedSite counts what each client gets through to the application.
type protectedSite struct {
	*ct.Caddy
	application
	t *testing.T

	mu sync.Mutex
	// reached is by client; logins is by client and status.
	reached, logins map[string]int
}

func proxyTo(t *testing.T, address string, rewrite func(*httputil.ProxyRequest), answered func(*http.Response) error) *httptest.Server {
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: address})
			r.Out.Host = r.In.Host
			rewrite(r)
		},
		ModifyResponse: answered,
	})
	t.Cleanup(server.Close)
	return server
}

func startProtectedSite(t *testing.T, app application) *protectedSite {
	s := &protectedSite{Caddy: ct.New(t), application: app, t: t, reached: map[string]int{}, logins: map[string]int{}}
	app.start(t, s.Caddy)
	counter := proxyTo(t, s.Address("PORT_APP"), func(r *httputil.ProxyRequest) {
		r.Out.Header.Set("X-Client", strings.Split(r.In.Header.Get("X-Forwarded-For"), ",")[0])
	}, func(answer *http.Response) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		client := answer.Request.Header.Get("X-Client")
		s.reached[client]++
		if answer.Request.Method == http.MethodPost {
			s.logins[fmt.Sprint(client, " ", answer.StatusCode)]++
		}
		return nil
	})
	s.Start(strings.Replace(ct.Site("", "ban_scanners\nprotect_login "+app.loginPath+"\nbot_acl deny ai\nload_shed"), "respond ok", "reverse_proxy "+counter.URL, 1))
	return s
}

// doorFor is a proxy through which any program comes from a public address, since loopback is never banned.
func (s *protectedSite) doorFor(client string) *httptest.Server {
	return proxyTo(s.t, s.Address("PORT"), func(r *httputil.ProxyRequest) { r.Out.Header.Set("X-Forwarded-For", client) }, nil)
}

func (s *protectedSite) count(of map[string]int, key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return of[key]
}

func (s *protectedSite) form(user, secret string) string {
	return fmt.Sprintf("%s=%s&%s=%s&%s", s.userField, user, s.passwordField, secret, s.otherFields)
}

func (s *protectedSite) scan(client, words string) {
	// With -w, dirb goes on when every answer is the same.
	output, _ := exec.Command(testtool.Find(s.t, "dirb"), s.doorFor(client).URL, words, "-w", "-S", "-r").CombinedOutput() // it exits with 255 if it gives up
	_, tally, _ := strings.Cut(string(output), "DOWNLOADED: ")
	var sent int
	_, _ = fmt.Sscan(tally, &sent) // without a tally it sent too few
	reached := s.count(s.reached, client)
	s.t.Logf("dirb with %s: %d of %d requests reached the application", words, reached, sent)
	if reached == 0 || reached > 40 || sent < 900 {
		s.t.Errorf("the scanner was not stopped, or did not run:\n%.2000s", output)
	}
	s.Want(http.StatusForbidden, s.loginPage, ct.From(client))
}

func (s *protectedSite) guess() {
	hydra := func(client string, wrong int) (failed, succeeded int) {
		var words strings.Builder
		for n := range wrong {
			fmt.Fprintln(&words, "guess", n)
		}
		s.WriteFile("passwords.txt", strings.ReplaceAll(words.String(), " ", "-")+password+"\n")
		door, _ := url.Parse(s.doorFor(client).URL) // httptest made it
		cmd := exec.Command(testtool.Find(s.t, "hydra"), "-I", "-t", "8", "-l", account, "-P", "passwords.txt", "-s", door.Port(), door.Hostname(), "http-post-form",
			fmt.Sprintf(`%s:%s:H=Cookie\: %s:S=%s`, s.loginPath, s.form("^USER^", "^PASS^"), s.cookie, s.welcome))
		cmd.Dir = s.Dir
		if output, err := cmd.CombinedOutput(); err != nil {
			s.t.Errorf("hydra: %v\n%.2000s", err, output)
		}
		return s.count(s.logins, fmt.Sprint(client, " ", s.failure)), s.count(s.logins, fmt.Sprint(client, " ", http.StatusFound))
	}
	// A short list shows that the guesser works.
	if failed, succeeded := hydra("203.0.113.3", 3); failed != 3 || succeeded == 0 {
		s.t.Errorf("of four passwords, %d failed and %d succeeded", failed, succeeded)
	}
	failed, succeeded := hydra("203.0.113.4", 199)
	s.t.Logf("hydra: %d of 200 passwords reached the application", failed+succeeded)
	if failed == 0 || failed > 20 || succeeded > 0 {
		s.t.Errorf("%d guesses failed and %d succeeded", failed, succeeded)
	}
}

// person uses the site in a browser profile of their own.
type person struct {
	*protectedSite
	page *rod.Page
	base string
}

func (s *protectedSite) newPerson(browser *rod.Browser, address string) person {
	profile, err := browser.Incognito()
	must(s.t, err)
	page, err := profile.Page(proto.TargetCreateTarget{})
	must(s.t, err)
	p := person{s, page, s.doorFor(address).URL}
	s.t.Cleanup(func() { _ = profile.Close() })
	return p
}

func (p person) open(path string) {
	must(p.t, p.page.Navigate(p.base+path))
	must(p.t, p.page.Timeout(ct.Patience).WaitLoad())
}

func (p person) find(selector string) *rod.Element {
	element, err := p.page.Timeout(ct.Patience).Element(selector)
	must(p.t, err)
	return element
}

func (p person) see(text string) {
	ct.Eventually(p.t, "the page to show "+text, func() bool {
		shown, err := p.page.Eval(`() => document.body?.innerText ?? ""`) // it fails while a page is left
		return err == nil && strings.Contains(shown.Value.Str(), text)
	})
}

func (p person) signIn(mistakes int) {
	for try := range mistakes + 1 {
		typed, answer := password, p.welcome
		if try < mistakes {
			typed, answer = fmt.Sprint(password, try), p.mistyped
		}
		p.open(p.loginPage)
		must(p.t, p.find("input[name="+p.userField+"]").Input(account))
		must(p.t, p.find("input[name="+p.passwordField+"]").Input(typed))
		must(p.t, p.page.Keyboard.Type(input.Enter))
		p.see(answer)
	}
}

// work reads pages, follows dead links, tries the wrong site's login, and uploads a megabyte.
func (p person) work() {
	for n := range 6 {
		// Chromium reports a 404 without a body as a failure.
		_ = p.page.Navigate(fmt.Sprintf("%s/old-%d-%d.html", p.base, p.count(p.reached, "192.0.2.1"), n))
	}
	_ = p.page.Navigate(p.base + "/wp-login.php")
	for _, path := range p.pages {
		p.open(path)
	}
	name := fmt.Sprintf("report-%d.pdf", p.count(p.reached, "192.0.2.1"))
	p.WriteFile(name, "%PDF-1.4\n"+strings.Repeat("0", mebibyte))
	p.open(p.uploadPage)
	must(p.t, p.find(p.fileField).SetFiles([]string{p.Path(name)}))
	must(p.t, p.find(p.uploadButton).Click(proto.InputMouseButtonLeft, 1))
	p.see(p.uploaded)
	for _, folder := range []string{"uploads/", "data/media/"} {
		if info, err := os.Stat(p.Path(folder + name)); err == nil && info.Size() > mebibyte {
			return
		}
	}
	p.t.Errorf("%s did not arrive whole", name)
}
