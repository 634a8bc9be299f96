package leaving

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/budget"
)

// waiter is a server whose request waits for its turn, and then echoes its body.
type waiter struct {
	conn                net.Conn
	waiting, turn, left chan struct{}
	server              *httptest.Server
}

func dialWaiter(t *testing.T, secure bool, length int, header string) *waiter {
	w := &waiter{waiting: make(chan struct{}), turn: make(chan struct{}), left: make(chan struct{})}
	w.server = httptest.NewUnstartedServer(http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
		r = r.WithContext(r.Context())
		body := Watch(r, netip.Addr{})
		defer body.Finish()
		close(w.waiting)
		select {
		case <-w.turn:
		case <-r.Context().Done():
			close(w.left)
		}
		body.Resume()
		content, _ := io.ReadAll(r.Body) // a failure shows in the echo
		answer.Header()["Seen-Expect"] = r.Header["Expect"]
		_, _ = answer.Write(content)
	}))
	w.server.Config.ConnContext = NoteConnection
	var err error
	if secure {
		w.server.StartTLS()
		w.conn, err = tls.Dial("tcp", w.server.Listener.Addr().String(), w.server.Client().Transport.(*http.Transport).TLSClientConfig)
	} else {
		w.server.Start()
		w.conn, err = net.Dial("tcp", w.server.Listener.Addr().String())
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		w.conn.Close()
		if w.server.Close(); shared.Lent()%(sharedBytes-1) != 0 {
			t.Errorf("%d bytes are still lent", shared.Lent())
		}
	})
	_ = w.conn.SetDeadline(time.Now().Add(30 * time.Second))
	fmt.Fprintf(w.conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n%s\r\n", length, header)
	<-w.waiting
	return w
}

// takeAll leaves no shared memory until the function that it returns is called.
func takeAll() func() {
	var all budget.Loan
	shared.Lend(&all, sharedBytes-1)
	return func() { shared.TakeBack(&all) }
}

const expect = "Expect: 100-continue\r\n"

func TestLeavingIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		length, sent int
		header       string
		noBudget     bool
	}{
		"after a body larger than the socket holds": {length: 8 << 20, sent: 8 << 20},
		"in the middle of a body":                   {length: 1 << 30, sent: 1 << 20},
		"before 100 Continue":                       {length: 1 << 30, header: expect},
		"after a body that did not wait for it":     {length: 1 << 20, sent: 1 << 20, header: expect},
		"while others have all the memory":          {length: ownBytes + 9000, sent: ownBytes + 9000, noBudget: true},
	} {
		for _, secure := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/TLS=", secure), func(t *testing.T) {
				if testing.Short() && secure && c.sent >= 1<<20 {
					t.Skip("encrypting it is slow under the race detector")
				}
				if c.noBudget {
					if runtime.GOOS != "linux" {
						t.Skip("only Linux is known to report a close behind unread data")
					}
					defer takeAll()()
				}
				w := dialWaiter(t, secure, c.length, c.header)
				defer close(w.turn)
				if _, err := w.conn.Write(make([]byte, c.sent)); err != nil {
					t.Fatal(err)
				}
				w.conn.Close()
				select {
				case <-w.left:
				case <-time.After(20 * time.Second):
					t.Error("the request still waits")
				}
			})
		}
	}
}

func TestAResetIsNoticedBehindABodyThatHasNoRoom(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("its sockets are not polled")
	}
	defer takeAll()()
	w := dialWaiter(t, false, 1<<30, "")
	defer close(w.turn)
	_ = w.conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	_, _ = w.conn.Write(make([]byte, 32<<20)) // it ends as the buffers are full
	_ = w.conn.(*net.TCPConn).SetLinger(0)
	w.conn.Close()
	select {
	case <-w.left:
	case <-time.After(20 * time.Second):
		t.Error("the request still waits")
	}
}

func TestAClientThatStaysHasItsBodyWhole(t *testing.T) {
	content := make([]byte, 1<<20+17)
	rand.Read(content)
	for name, c := range map[string]struct {
		header     string
		early      int
		noBudget   bool
		seenExpect bool
	}{
		"sent while it waits":                   {early: len(content)},
		"sent in part":                          {early: 100_001},
		"while others have all the memory":      {early: ownBytes + 9000, noBudget: true},
		"held back until 100 Continue":          {header: expect, seenExpect: true},
		"sent without waiting for 100 Continue": {header: expect, early: 100_001},
	} {
		t.Run(name, func(t *testing.T) {
			if c.noBudget {
				defer takeAll()()
			}
			if c.seenExpect && runtime.GOOS == "windows" {
				t.Skip("its sockets are not polled")
			}
			w := dialWaiter(t, true, len(content), c.header)
			answers := bufio.NewReader(w.conn)
			wantContinue := func() {
				if response, err := http.ReadResponse(answers, nil); err != nil || response.StatusCode != http.StatusContinue {
					t.Errorf("got %v, %v; want 100 Continue", response, err)
				}
			}
			_, _ = w.conn.Write(content[:c.early]) // a failure shows in the echo
			if c.header != "" && !c.seenExpect {
				wantContinue()
			}
			time.Sleep(2 * pollEvery)
			if close(w.turn); c.seenExpect {
				wantContinue()
			}
			_, _ = w.conn.Write(content[c.early:])
			response, err := http.ReadResponse(answers, nil)
			if err != nil {
				t.Fatal(err)
			}
			if echo, _ := io.ReadAll(response.Body); !bytes.Equal(echo, content) || (response.Header["Seen-Expect"] != nil) != c.seenExpect {
				t.Errorf("got %d of %d bytes, with %v", len(echo), len(content), response.Header)
			}
		})
	}
}

func TestABodyThatHasBeenReadHoldsNoMemory(t *testing.T) {
	const size = 1 << 20
	body := Watch(httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(make([]byte, size))), netip.Addr{})
	defer body.Finish()
	body.reading.Wait()
	body.Resume()
	before := shared.Lent()
	if n, err := io.Copy(io.Discard, body); n != size || err != nil || before == 0 || shared.Lent() != 0 {
		t.Errorf("read %d bytes (error: %v); %d were lent before, and %d after", n, err, before, shared.Lent())
	}
}
