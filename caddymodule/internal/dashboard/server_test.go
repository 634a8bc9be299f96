package dashboard

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/adminclient"
)

// echoAdmin answers with what it was sent.
var echoAdmin = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Access-Control-Allow-Origin", "*")
	fmt.Fprintf(w, "admin: %s %s body=%s authorization=%s cookie=%s",
		r.Method, r.RequestURI, body, r.Header.Get("Authorization"), r.Header.Get("Cookie"))
})

type visitor struct {
	t             *testing.T
	origin, token string
}

func start(t *testing.T, adminAddress string) visitor {
	t.Helper()
	server, err := Listen("127.0.0.1:0", adminclient.Client{Address: adminAddress})
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(t.Context()) }()
	origin, token, _ := strings.Cut(server.URL(), "/#token=")
	return visitor{t, origin, token}
}

func startWithAdmin(t *testing.T) visitor {
	caddy := httptest.NewServer(echoAdmin)
	t.Cleanup(caddy.Close)
	return start(t, caddy.Listener.Addr().String())
}

type answer struct {
	status int
	header http.Header
	body   string
}

// send makes the page's own request, changed by pairs of header names and values.
func (v visitor) send(method, target, credential, body string, headers ...string) answer {
	request, _ := http.NewRequest(method, v.origin+target, strings.NewReader(body))
	request.Header.Set("Origin", v.origin)
	request.Header.Set("Authorization", "Bearer "+credential)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		v.t.Error(err)
		return answer{}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(text)}
}

// signIn returns the session's secret, or "" if it was refused.
func (v visitor) signIn() string {
	var opened struct{ Session string }
	_ = json.Unmarshal([]byte(v.send("POST", "/session", v.token, "").body), &opened)
	return opened.Session
}

func TestTokenWorksOnce(t *testing.T) {
	v := startWithAdmin(t)
	v.send("POST", "/session", "mistyped", "")
	v.send("POST", "/session", v.token, "", "Origin", "http://example.com")
	v.send("GET", "/session", v.token, "")

	var sessions atomic.Int32
	var browsers sync.WaitGroup
	for range 8 {
		browsers.Go(func() {
			if v.signIn() != "" {
				sessions.Add(1)
			}
		})
	}
	browsers.Wait()
	if sessions.Load() != 1 {
		t.Errorf("%d sessions, want 1", sessions.Load())
	}
}

func TestOnlyTheSessionReachesOnlyGuardRoutes(t *testing.T) {
	v := startWithAdmin(t)
	secret := v.signIn()
	for _, test := range []struct {
		name, method, target, credential string
		headers                          []string
		want                             int
	}{
		{"the page", "POST", "/guard/replay", secret, nil, 200},
		{"a read without Origin", "GET", "/guard/status", secret, []string{"Origin", ""}, 200},
		{"a tunnel", "POST", "/guard/replay", secret, []string{"Host", "localhost:9", "Origin", "http://localhost:9"}, 200},
		{"IPv6", "GET", "/guard/status", secret, []string{"Host", "[::1]:9", "Origin", ""}, 200},
		{"no session", "GET", "/guard/status", "", nil, 401},
		{"the token as a session", "GET", "/guard/status", v.token, nil, 401},
		{"another name", "GET", "/guard/status", secret, []string{"Host", "example.com", "Origin", "http://example.com"}, 403},
		{"a name like ours", "GET", "/", "", []string{"Host", "127.0.0.1.example.com", "Origin", ""}, 403},
		{"another port", "GET", "/guard/status", secret, []string{"Origin", "http://127.0.0.1:9"}, 403},
		{"an opaque origin", "POST", "/guard/replay", secret, []string{"Origin", "null"}, 403},
		{"a change without Origin", "POST", "/guard/replay", secret, []string{"Origin", ""}, 403},
		{"the config", "GET", "/config/", secret, nil, 404},
		{"a stop", "POST", "/stop", secret, nil, 404},
		{"dots", "GET", "/guard/../config", secret, nil, 404},
		{"encoded dots", "GET", "/guard/%2e%2e%2fconfig", secret, nil, 404},
		{"outside the assets", "GET", "/../server.go", secret, nil, 404},
	} {
		got := v.send(test.method, test.target, test.credential, "", test.headers...)
		if got.status != test.want {
			t.Errorf("%s: status %d, want %d: %s", test.name, got.status, test.want, got.body)
		}
		if !strings.HasPrefix(got.header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: no content security policy", test.name)
		}
	}
}

func TestRelaysToAUnixSocketWithoutHeaders(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "a.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	caddy := &http.Server{Handler: echoAdmin}
	go func() { _ = caddy.Serve(listener) }()
	defer caddy.Close()
	v := start(t, "unix/"+socket+"|0600")
	secret := v.signIn()

	got := v.send("POST", "/guard/replay?a=b%26c", secret, "{}", "Cookie", "of=another-app")
	if want := "admin: POST /guard/replay?a=b%26c body={} authorization= cookie="; got.body != want {
		t.Errorf("got %q, want %q", got.body, want)
	}
	if got.header.Get("Access-Control-Allow-Origin") != "" || got.header.Get("Content-Type") != "application/json" {
		t.Errorf("the admin API's headers reached the page: %v", got.header)
	}
	if got := v.send("POST", "/guard/replay", secret, strings.Repeat(" ", adminclient.MaxBody+1)); got.status != 413 {
		t.Errorf("an oversized request: %d %.200s", got.status, got.body)
	}

	caddy.Close()
	if got := v.send("GET", "/guard/status", secret, ""); got.status != 502 || !strings.Contains(got.body, socket) {
		t.Errorf("with Caddy down: %d %s", got.status, got.body)
	}
}

func TestBadAddressesSayTheFix(t *testing.T) {
	for address, want := range map[string]string{
		":2020":        "ssh -L 2020:127.0.0.1:2020",
		"0.0.0.0:2020": "not on loopback",
		"[::]:2020":    "not on loopback",
		"2020":         "a host and a port",
		strings.TrimPrefix(startWithAdmin(t).origin, "http://"): "choose another port",
	} {
		if _, err := Listen(address, adminclient.Client{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Listen(%q) = %v, want %q", address, err, want)
		}
	}
}
