package caddytest

import (
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
)

// Response is an HTTP response that has been read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// request is an HTTP request and the client that will send it.
type request struct {
	*http.Request
	client *http.Client
}

// Option changes a request.
type Option func(*request)

// From claims a client address in X-Forwarded-For.
func From(address string) Option { return Header("X-Forwarded-For", address) }

// Header adds a request header; "Host" sets the host.
func Header(name, value string) Option {
	return func(r *request) {
		if name == "Host" {
			r.Host = value
		} else {
			r.Header.Add(name, value)
		}
	}
}

// Method sets the method.
func Method(method string) Option { return func(r *request) { r.Method = method } }

// Post sends a body.
func Post(contentType, body string) Option {
	return func(r *request) {
		r.Method, r.Body, r.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader(body)), int64(len(body))
		r.Header.Set("Content-Type", contentType)
	}
}

// Via sends the request on a new connection from a 127.0.0.x source.
func Via(source string) Option {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	return Using(&http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true})
}

// Using sends the request through another transport.
func Using(transport http.RoundTripper) Option {
	return func(r *request) { r.client = newClient(transport) }
}

func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     transport,
		Timeout:       Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Try sends a GET, unless an option says otherwise, to a path on $PORT or to
// a whole URL in which config variables are replaced. The path is not cleaned.
func (c *Caddy) Try(target string, options ...Option) (Response, error) {
	if strings.HasPrefix(target, "/") {
		target = "http://127.0.0.1:$PORT" + target
	}
	httpRequest, err := http.NewRequest(http.MethodGet, c.WithPorts(target), nil)
	if err != nil {
		return Response{}, err
	}
	r := request{httpRequest, c.client}
	for _, option := range options {
		option(&r)
	}
	response, err := r.client.Do(r.Request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Response{response.StatusCode, response.Header, string(body)}, err
}

// Get is [Caddy.Try] for a request that must get an answer.
func (c *Caddy) Get(target string, options ...Option) Response {
	c.t.Helper()
	response, err := c.Try(target, options...)
	// Just after a load the old server may still accept a connection, and then
	// close it without serving its request.
	for tries := 1; tries < 5 && c.loaded.Load() && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)); tries++ {
		response, err = c.Try(target, options...)
	}
	c.must(err)
	return response
}

// Want sends one request and checks its status.
func (c *Caddy) Want(status int, target string, options ...Option) Response {
	c.t.Helper()
	response := c.Get(target, options...)
	if response.Status != status {
		c.t.Errorf("%s: status %d, want %d (body %q)", target, response.Status, status, response.Body)
	}
	return response
}

// WantEach sends the request once for each status, in turn.
func (c *Caddy) WantEach(statuses []int, target string, options ...Option) {
	c.t.Helper()
	var got []int
	for range statuses {
		got = append(got, c.Get(target, options...).Status)
	}
	if !slices.Equal(got, statuses) {
		c.t.Errorf("%s: statuses %v, want %v", target, got, statuses)
	}
}
