package load

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
)

// crowd is the clients of [everythingSite], good and bad. Each checks its own answers.
type crowd struct {
	t         *testing.T
	c         *ct.Caddy
	transport *http.Transport
	// flooder connects from an address of its own.
	flooder *http.Transport
	habits  []habit
	// cutUntil is the Unix nanosecond until which a reload may close a connection.
	cutUntil atomic.Int64

	// These number the clients of each kind.
	newcomers, regulars, scanners, abusers atomic.Int64
	requests, resent, dropped              atomic.Int64
	// pass is the reader's cookie.
	pass string

	mu sync.Mutex
	// most is the most that each kind of abuser got, as a multiple of its limit.
	most map[string]float64
}

// habit is what one client does again and again, with a pause in between.
type habit struct {
	pause time.Duration
	step  func()
}

func newCrowd(t *testing.T, server *ct.Caddy) *crowd {
	c := &crowd{t: t, c: server, transport: &http.Transport{MaxIdleConnsPerHost: 32}, most: map[string]float64{}}
	c.flooder = &http.Transport{DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 30)}}).DialContext}
	const ms, forGood, briefly = time.Millisecond, 24 * time.Hour, clientWindow * 3 / 4
	c.habits = []habit{
		{ms, c.newcomer("/page")},
		{ms, c.newcomer("/hourly")},
		{ms, c.newcomer("/api")},
		{25 * ms, c.returnAsRegular},
		{200 * ms, c.readForge},
		{50 * ms, c.connectDirectly},
		{50 * ms, c.indexAmidImpostors()},
		{400 * ms, c.signInAsOwner},

		{20 * ms, c.comeFromListedAddresses},
		{20 * ms, c.scan},
		{100 * ms, c.scanShop()},
		{20 * ms, c.guessPasswords()},
		{0, c.floodWithRefusals()},
		{5 * ms, c.crawler()},
		{5 * ms, c.connectAsBannedPeer},
		{500 * ms, c.hoardConnections},
		{time.Second, c.floodWithConnections},
		// An abuser that stays meets every event, and brief ones begin amid each.
		{2 * ms, c.abuser("/page", clientWindow, forGood)},
		{2 * ms, c.abuser("/hourly", time.Hour, forGood)},
		{2 * ms, c.abuser("/hourly", time.Hour, briefly)},
		{2 * ms, c.abuser("/api", clientWindow, forGood)},
		{2 * ms, c.abuser("/api", clientWindow, briefly)},
	}
	return c
}

// during keeps every client at its habit while work runs.
func (c *crowd) during(work func()) {
	defer c.transport.CloseIdleConnections()
	defer c.flooder.CloseIdleConnections()
	ctx, stop := context.WithCancel(c.t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for _, h := range c.habits {
		clients.Go(func() {
			for ; ctx.Err() == nil && !c.t.Failed(); time.Sleep(h.pause) {
				h.step()
			}
		})
	}
	work()
}

// reloading excuses broken connections, since Caddy's old server closes those that
// it has accepted and not yet read from.
func (c *crowd) reloading(reload func()) {
	c.cutUntil.Store(time.Now().Add(ct.Patience).UnixNano())
	reload()
	c.cutUntil.Store(time.Now().Add(time.Second).UnixNano())
}

// ask sends a request through the proxy's address, and again if a reload cuts it off.
func (c *crowd) ask(path string, options ...ct.Option) ct.Response {
	options = append([]ct.Option{ct.Using(c.transport)}, options...)
	for tries := 1; ; tries++ {
		sent := time.Now()
		c.requests.Add(1)
		response, err := c.c.Try(path, options...)
		if err == nil {
			return response
		}
		if c.resent.Add(1); tries == 10 || sent.UnixNano() > c.cutUntil.Load() {
			c.t.Errorf("%s got no answer: %v", path, err)
			return response
		}
	}
}

func (c *crowd) want(status int, who, path string, options ...ct.Option) {
	if response := c.ask(path, options...); response.Status != status {
		c.t.Errorf("%s got %d for %s, want %d", who, response.Status, path, status)
	}
}

// got notes what an abuser was granted within one window of its limit.
func (c *crowd) got(who string, granted, limit int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.most[who] = max(c.most[who], float64(granted)/float64(limit)); granted >= 2*limit {
		c.t.Errorf("%s: %s got %d against a limit of %d", time.Now().Format(time.StampMilli), who, granted, limit)
	}
}

func (c *crowd) report() {
	c.t.Logf("%d requests, %d sent again after a reload; %d new addresses, %d visits of regulars, %d scanners, %d connections dropped",
		c.requests.Load(), c.resent.Load(), c.newcomers.Load(), c.regulars.Load(), c.scanners.Load(), c.dropped.Load())
	for _, who := range slices.Sorted(maps.Keys(c.most)) {
		if c.t.Logf("%s got at most %.2fx its limit", who, c.most[who]); c.most[who] == 0 {
			c.t.Errorf("%s was never served, so it met no limit", who)
		}
	}
}

// newcomer is a flood of rotating addresses. Each is within its limits.
func (c *crowd) newcomer(path string) (step func()) {
	return func() { c.want(http.StatusOK, "a new client", path, ct.From(nthClient(int(c.newcomers.Add(1))))) }
}

// returnAsRegular has ten clients each use up to four fifths of two limits.
func (c *crowd) returnAsRegular() {
	client := ct.From(fmt.Sprint("192.0.2.", c.regulars.Add(1)%10))
	c.want(http.StatusOK, "a regular", "/page", client)
	c.want(http.StatusOK, "a regular", "/api", client)
	c.want(http.StatusNotFound, "a regular", "/missing/favicon.ico", client)
}

// readForge is a browser beside the crawler. It has to solve one puzzle in all.
func (c *crowd) readForge() {
	browser := []ct.Option{ct.From("192.0.2.100"), ct.Header("Accept", "text/html")}
	if c.pass != "" {
		c.want(http.StatusOK, "a reader with a pass", "/forge", append(browser, ct.Header("Cookie", c.pass))...)
	} else if response := c.ask("/forge", browser...); response.Status != http.StatusOK {
		c.pass = challengetest.Earn(c.t, response.Body)
	}
}

func (c *crowd) connectDirectly() {
	c.want(http.StatusOK, "a direct visitor", "/", ct.Via("127.0.0.8"))
}

func (c *crowd) comeFromListedAddresses() {
	for _, client := range []string{"203.0.113.1", alwaysPublished, alwaysDecided, "198.51.100.1"} {
		c.want(http.StatusForbidden, client, "/", ct.From(client))
	}
}

const searchEngine = "192.0.2.77"

var asYandex = ct.Header("User-Agent", "YandexBot/3.0")

// indexAmidImpostors is a crawler that DNS has verified, an AI crawler, and false claims from a thousand networks.
func (c *crowd) indexAmidImpostors() (step func()) {
	n := 0
	return func() {
		n++
		impostor := ct.From(fmt.Sprintf("2a01:%x::1", n%1000))
		c.want(http.StatusOK, "the search engine", "/indexed", ct.From(searchEngine), asYandex)
		c.want(http.StatusForbidden, "an impostor", "/indexed", impostor, asYandex)
		c.want(http.StatusForbidden, "an AI crawler", "/", impostor, ct.Header("User-Agent", "GPTBot/1.2"))
	}
}

// scan earns a ban at the trap, or by asking for missing pages.
func (c *crowd) scan() {
	n := int(c.scanners.Add(1))
	client, began := ct.From(scanner(n)), time.Now()
	if n%2 == 0 {
		c.ask("/.env", client)
	} else {
		found := 0
		for found < 2*scanLimit && c.ask(fmt.Sprint("/missing/", found), client).Status == http.StatusNotFound {
			found++
		}
		c.got("a scanner", found, scanLimit)
	}
	if status := c.ask("/", client).Status; status != http.StatusForbidden && time.Since(began) < banTime {
		c.t.Errorf("the scanner %s got %d, want to be banned", scanner(n), status)
	}
}

// scanShop meets ban_scanners. Its addresses come round again, since that remembers offenders for long.
func (c *crowd) scanShop() (step func()) {
	n := 0
	return func() {
		n++
		client, began := ct.From(fmt.Sprint("2a03:", n%100, "::1")), time.Now()
		c.ask("/.git/config", client, ct.Header("Host", "shop.test"))
		if status := c.ask("/", client).Status; status != http.StatusForbidden && time.Since(began) < banTime {
			c.t.Errorf("a scanner of the shop got %d, want to be banned", status)
		}
	}
}

var ownersForm = ct.Post("application/x-www-form-urlencoded", "email=owner")

// signInAsOwner must first be called before anyone guesses.
func (c *crowd) signInAsOwner() {
	c.want(http.StatusFound, "the account's owner", "/login?right=1", ct.From("192.0.2.101"), ownersForm)
}

// guessPasswords tries the owner's account from 250 networks.
func (c *crowd) guessPasswords() (step func()) {
	var served grants
	n := 0
	return func() {
		n++
		sent := time.Now()
		if c.ask("/login", ct.From(fmt.Sprint("2a04:", n%250, "::1")), ownersForm).Status == http.StatusUnauthorized {
			c.got("a guesser of passwords", served.add(sent, clientWindow), guessLimit)
		}
	}
}

// floodWithRefusals is a direct peer that asks again as soon as it is refused. Its limit
// is the burst, which each reload gives anew, and a hundred refusals a second.
func (c *crowd) floodWithRefusals() (step func()) {
	const limit = 1000 + 100*int(clientWindow/time.Second)
	peer := ct.Using(c.flooder)
	var refused grants
	return func() {
		sent := time.Now()
		c.want(http.StatusForbidden, "a flood of refusals", "/", peer, ct.Header("User-Agent", "GPTBot/1.2"))
		c.got("a flood of refusals", refused.add(sent, clientWindow), limit)
		if len(refused)%100 == 0 {
			c.want(http.StatusOK, "that peer's allowed request", "/", peer)
		}
	}
}

// grants are the times at which the requests that were served had been sent.
type grants []time.Time

// add returns how many were served within one window, for certain.
func (g *grants) add(sent time.Time, window time.Duration) int {
	*g = slices.DeleteFunc(append(*g, sent), func(earlier time.Time) bool { return time.Since(earlier) >= window })
	return len(*g)
}

// crawler has a new address for each request, and solves no puzzle.
func (c *crowd) crawler() (step func()) {
	var served grants
	n := 0
	return func() {
		n++
		sent := time.Now()
		if c.ask("/forge", ct.From(fmt.Sprintf("2a00:%x:%x::1", n>>16, n&0xffff))).Status == http.StatusOK {
			c.got("the crawler", served.add(sent, time.Second), forgeLimit)
		}
	}
}

// abuser rotates within its /64, and takes another after each lifetime.
func (c *crowd) abuser(path string, window, lifetime time.Duration) (step func()) {
	var served grants
	var network, host int64
	var began time.Time
	return func() {
		if time.Since(began) > lifetime {
			network, began, served = c.abusers.Add(1), time.Now(), nil
		}
		host++
		sent := time.Now()
		if c.ask(path, ct.From(fmt.Sprintf("2a01:%x::%x", network, host&0xffff))).Status == http.StatusOK {
			c.got("an abuser of "+path, served.add(sent, window), clientLimit)
		}
	}
}

// open makes many connections from one peer, less those that are reset at once.
func (c *crowd) open(peer string, count int) (conns []net.Conn) {
	for range count {
		if conn, err := dialFrom(peer, c.c.Address("PORT")); err == nil {
			conns = append(conns, conn)
		}
	}
	return conns
}

// askOnAll sends a request on every connection at once, and returns those that were served.
func (c *crowd) askOnAll(conns []net.Conn, path, header string) (served []net.Conn) {
	for _, conn := range conns {
		c.requests.Add(1)
		_, _ = io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: localhost\r\n"+header+"\r\n") // the read fails too
	}
	for _, conn := range conns {
		p := pipeline{replies: bufio.NewReader(conn), statuses: map[int]int{}}
		if p.readAnswer() == nil && p.statuses[http.StatusOK] == 1 {
			served = append(served, conn)
		}
	}
	return served
}

func closeAll(conns []net.Conn) {
	for _, conn := range conns {
		conn.Close()
	}
}

// hoardConnections asks twice on each. Those that answer twice were open together.
func (c *crowd) hoardConnections() {
	conns := c.open("127.0.0.20", 10*connectionLimit)
	defer closeAll(conns)
	c.got("a hoarder of connections", len(c.askOnAll(c.askOnAll(conns, "/", ""), "/", "")), connectionLimit)
}

// floodWithConnections comes through the proxy, whose connections have no cap.
func (c *crowd) floodWithConnections() {
	conns := c.open("127.0.0.1", 15*clientLimit)
	defer closeAll(conns)
	sent := time.Now()
	served := c.askOnAll(conns, "/api", fmt.Sprintf("X-Forwarded-For: 2a01:%x::1\r\n", c.abusers.Add(1)))
	if time.Since(sent) < clientWindow {
		c.got("a flood of connections", len(served), clientLimit)
	}
}

func (c *crowd) connectAsBannedPeer() {
	if response, err := c.c.Try("/", ct.Via(bannedPeer)); err == nil {
		c.t.Errorf("a banned peer got the answer %d, want its connection dropped", response.Status)
	}
	c.dropped.Add(1)
}
