package fetch

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

func TestOnlyADownloadUsesUpALoadsPatience(t *testing.T) {
	w, waits := newWorld(t), 0
	for range 2 {
		n := w.node("https://lists.example/a", nil)
		n.job.Patience = func() (time.Duration, func()) { return time.Minute, func() { waits++ } }
		if err := n.start(); err != nil || n.serving != "one\n" || waits != 1 {
			t.Errorf("it serves %q after %d waits: %v", n.serving, waits, err)
		}
	}
}

func TestRestartsAndNodesShareOneDownload(t *testing.T) {
	w := newWorld(t)
	a, b := w.started(), w.started()
	b.want("one\n", 1)

	waited, _ := a.renew()
	w.wantWait(waited, refresh)
	a.want("one\n", 2)
	if w.requests[1].Header.Get("If-None-Match") == "" {
		t.Error("the second request was not conditional")
	}
	w.publish("two\n")
	_, _ = a.renew()
	_, _ = b.renew()
	b.want("two\n", 3)

	w.fail(503, "")
	w.now = w.now.Add(100 * refresh)
	w.started().want("two\n", 3)
}

func TestFailuresBackOffAcrossRestarts(t *testing.T) {
	w := newWorld(t)
	n := w.started()
	w.fail(500, "")
	for _, minutes := range []int{360, 1, 2, 4, 8, 16, 32, 64, 128, 256, 360, 360} {
		n = w.started()
		waited, err := n.renew()
		w.wantWait(waited, time.Duration(minutes)*time.Minute)
		w.wantError(err, "500 Internal Server Error")
	}
	// A download that was refused has used up a turn.
	w.publish("bad\n")
	_, err := n.renew()
	w.wantError(err, "cannot read bad")
	w.publish("two\n")
	waited, _ := n.renew()
	w.wantWait(waited, refresh)
	n.want("two\n", 15)
}

func TestRestartLoopWithNoCopySparesThePublisher(t *testing.T) {
	loop := func(w *world) {
		for end := w.now.Add(time.Hour); w.now.Before(end); w.now = w.now.Add(time.Second) {
			w.wantError(w.node("https://lists.example/a", nil).start(), "lists.example")
		}
	}
	w := newWorld(t)
	w.publish("bad\n")
	loop(w)
	n := w.node("https://lists.example/a", nil)
	w.wantError(n.start(), "next asked at")
	n.want("", 4)
	// The operator corrects the options, and need not wait.
	w.publish("one\n")
	n.job.Options = "select hooks"
	_ = n.start()
	n.want("one\n", 5)

	w = newWorld(t)
	w.fail(500, "")
	if loop(w); len(w.requests) < 10 || len(w.requests) > 12 {
		t.Errorf("an hour of restarts made %d requests", len(w.requests))
	}
}

func TestLoadAsksAgainAtOnceAfterNoAnswer(t *testing.T) {
	w := newWorld(t)
	n := w.node("https://lists.example/a", nil)
	n.job.Network = &Network{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }}}
	w.wantError(n.start(), "no answer")
	w.started().want("one\n", 1)
}

func TestRetryAfterIsRespected(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"7200": 2 * time.Hour, "Tue, 31 Mar 2026 15:00:00 GMT": 3 * time.Hour, "99999999999999": longestWait,
	} {
		w := newWorld(t)
		w.fail(429, header)
		n := w.node("https://lists.example/a", nil)
		w.wantError(n.start(), "429")
		w.wantError(n.start(), "not to be tried before")
		w.publish("one\n")
		waited, _ := n.renew()
		w.wantWait(waited, want)
		n.want("one\n", 2)
	}
}

func TestAProcessThatDiesOfADownloadWaitsBeforeTheNext(t *testing.T) {
	w := newWorld(t)
	n := w.started()
	w.handle = func(http.ResponseWriter, *http.Request) { panic("out of memory") }
	func() {
		defer func() { _ = recover() }()
		_, _ = n.renew()
	}()
	w.wantWait(w.started().state.Due(refresh).Sub(w.now), firstRetry)
}

func TestStoredCopyThatTheOptionsRefuseIsNotFetchedAgain(t *testing.T) {
	w := newWorld(t)
	w.started()
	n := w.node("https://lists.example/a", nil)
	n.job.Accept = func([]byte, bool) error { return io.ErrUnexpectedEOF }
	w.wantError(n.start(), "this is the stored copy")
	w.started().want("one\n", 1)
}

func TestStoredFormatVersion1(t *testing.T) {
	const (
		prefix = "guard/sources/26e3bf3b612aa1374ca9623e6ec2ff16/"
		sum    = "2c8b08da5ce60398e1f19af0e5dccc744df274b826abe585eaba68c525434806"
		saved  = `{"version":1,"source":"https://lists.example/a","sha256":"` + sum + `","etag":"x","confirmed":"2026-03-31T09:00:00Z"}` + "\none\n"
		state  = `{"version":1,"sha256":"` + sum + `","etag":"x","confirmed":"2026-03-31T11:00:00Z","tried":"2026-03-31T11:00:00Z"}`
	)
	for _, c := range []struct {
		saved, state, serving string
		wait                  time.Duration
	}{
		{saved, state, "one\n", 5 * time.Hour},
		{saved, "{", "one\n", 3 * time.Hour},
		{saved, strings.ReplaceAll(state, "2026", "2126"), "one\n", 3 * time.Hour},
		{saved[:len(saved)-1], state, "new\n", refresh},
		{strings.Replace(saved, ":1", ":2", 1), "", "new\n", refresh},
	} {
		w := newWorld(t)
		w.publish("new\n")
		w.storage.Put(prefix+"copy", c.saved)
		w.storage.Put(prefix+"state.json", c.state)
		n := w.started()
		n.want(c.serving, strings.Count(c.serving, "new"))
		w.wantWait(n.state.Due(refresh).Sub(w.now), c.wait)
		w.started().want(c.serving, strings.Count(c.serving, "new"))
	}
}

func TestBrokenStorageDoesNotStopADownload(t *testing.T) {
	w := newWorld(t)
	w.storage.SetFault(readOnly)
	n := w.started()
	n.want("one\n", 1)
	w.wantError(n.job.StorageError(), "read-only")

	w.storage.SetFault(nil)
	_, _ = n.renew()
	w.started().want("one\n", 2)
}

func TestRedirects(t *testing.T) {
	w := newWorld(t)
	next := map[string]string{
		"/start": "/moved", "/moved": "https://files.lists.example/away", "/away": "https://lists.example/back",
		"/down": "http://lists.example/back", "/loop": "/loop", "/file": "file:///etc/hosts",
	}
	w.handle = func(out http.ResponseWriter, r *http.Request) {
		if to := next[r.URL.Path]; to != "" {
			http.Redirect(out, r, to, http.StatusFound)
		} else {
			fmt.Fprintln(out, "one")
		}
	}
	if err := w.node("https://me:secret@lists.example/start?key=secret", http.Header{"Key": {"secret"}}).start(); err != nil {
		t.Fatal(err)
	}
	for i, r := range w.requests {
		_, _, hasPassword := r.BasicAuth()
		if own := i < 2; hasPassword != own || (r.Header.Get("Key") != "") != own || r.Referer() != "" {
			t.Errorf("%s got %v", r.URL.Path, r.Header)
		}
	}
	for path, want := range map[string]string{"/down": "from https to http", "/loop": "more than 10", "/file": "no http or https URL"} {
		w.wantError(w.node("https://lists.example"+path, nil).start(), want)
	}
}

func TestSecretsStayOutOfErrorsAndStorage(t *testing.T) {
	w := newWorld(t)
	w.publish("bad hunter2pass tok%2Fen-1234 tok/en-1234 keykeyk...")
	err := w.node("https://user42:hunter2pass@lists.example/a?t=tok%2Fen-1234", http.Header{"Authorization": {"Bearer keykeykeykey"}}).start()
	if want := "https://lists.example/a: cannot read bad *** *** *** ***..."; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
	for key, value := range w.storage.All() {
		for _, secret := range []string{"user42", "hunter2", "1234 ", "keykey"} {
			if strings.Contains(key+value, secret) {
				t.Errorf("%s holds %s", key, value)
			}
		}
	}
	for written, want := range map[string]string{
		"https://a:p/w?d@lists.example/a":             "https://lists.example/a",
		"https://{env.A}:{env.B}@lists.example/a?b#c": "https://lists.example/a",
		"https://lists.example/list@v2/a?mail=a@b":    "https://lists.example/list@v2/a",
		"a:b@lists.example/a?c":                       "lists.example/a",
	} {
		if got := Redact(written); got != want {
			t.Errorf("%s is shown as %s", written, got)
		}
	}
}

func TestMonthlyFileFallsBackToLastMonths(t *testing.T) {
	w := newWorld(t)
	published := "/db-2026-02.gz"
	w.handle = func(out http.ResponseWriter, r *http.Request) {
		if r.URL.Path > published {
			out.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprintln(out, r.URL.Path)
	}
	n := w.node("https://lists.example/db-{month}.gz", nil)
	_ = n.start()
	n.want("/db-2026-02.gz\n", 2)
	published = "/db-2026-03.gz"
	_, _ = n.renew()
	n.want("/db-2026-03.gz\n", 3)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// trickle is an endless body.
type trickle struct {
	ctx   context.Context
	bytes int
	pause time.Duration
}

func (b trickle) Read(into []byte) (int, error) {
	select {
	case <-b.ctx.Done():
		return 0, b.ctx.Err()
	case <-time.After(b.pause):
		return min(len(into), b.bytes), nil
	}
}

func TestSlowAnswersEnd(t *testing.T) {
	for _, c := range []struct {
		body trickle
		most time.Duration
	}{
		{trickle{pause: time.Hour}, silence},
		{trickle{bytes: 1, pause: time.Second}, silence},
		{trickle{bytes: slowestRate / 4, pause: time.Second / 8}, longestDownload},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := newWorld(t).node("https://lists.example/a", nil)
			n.job.MaxBytes = 1 << 30
			n.job.Network.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
				c.body.ctx = r.Context()
				return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: io.NopCloser(c.body)}, nil
			})
			start := time.Now()
			n.wantError(n.start(), "did not come in time")
			if took := time.Since(start); took != c.most {
				t.Errorf("%+v ended after %v, want %v", c.body, took, c.most)
			}
		})
	}
}

// These values of last make [resolverOf] answer that there is no such name, and with 0.0.0.0.
const deletedName, blockedName = 254, 255

// resolverOf answers every query for an IPv4 address from *last, over a pipe. 0 is a failure.
func resolverOf(last *byte) *net.Resolver {
	return &net.Resolver{PreferGo: true, StrictErrors: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func(last byte) {
			defer server.Close()
			var m dnsmessage.Message
			packet := make([]byte, 1024)
			if n, err := server.Read(packet); err != nil || m.Unpack(packet[2:n]) != nil {
				return
			}
			m.Response, m.RecursionAvailable = true, true
			if q := m.Questions[0]; last == 0 {
				m.RCode = dnsmessage.RCodeServerFailure
			} else if last == deletedName {
				m.RCode = dnsmessage.RCodeNameError
			} else if q.Type == dnsmessage.TypeA {
				address := [4]byte{192, 0, 2, last}
				if last == blockedName {
					address = [4]byte{}
				}
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: address},
				}}
			}
			packet, _ = m.Pack()
			_, _ = server.Write(append([]byte{0, byte(len(packet))}, packet...))
		}(*last)
		return client, nil
	}}
}

func TestHostIsFollowedAndKeptThroughAnOutage(t *testing.T) {
	w, last := newWorld(t), byte(1)
	start := func() *node {
		n := w.node("https://unused.example", nil)
		n.job.Request, n.job.Network.Resolver = Host("home.example."), resolverOf(&last)
		if err := n.start(); err != nil {
			t.Fatal(err)
		}
		return n
	}
	n := start()
	n.want("192.0.2.1\n", 0)
	last = 2
	_, _ = n.renew()
	n.want("192.0.2.2\n", 0)
	last = 0
	_, err := n.renew()
	w.wantError(err, "home.example.: the DNS lookup failed")
	start().want("192.0.2.2\n", 0)
}

func TestADeletedNameLosesItsAddresses(t *testing.T) {
	w, last := newWorld(t), byte(1)
	n := w.node("https://unused.example", nil)
	n.job.Request, n.job.Network.Resolver = Host("home.example."), resolverOf(&last)
	_ = n.start()
	last = blockedName
	_, err := n.renew()
	w.wantError(err, "resolver blocks it")
	n.want("192.0.2.1\n", 0)
	last = deletedName
	_, _ = n.renew()
	n.want("", 0)
	_, err = n.renew()
	w.wantError(err, "no such host")
}
