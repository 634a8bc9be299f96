// Package adminclient calls the guard routes of Caddy's admin API.
package adminclient

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
)

// Prefix starts the path of every route.
const Prefix = "/guard/"

// MaxBody is the most bytes that a route takes in a request.
const MaxBody = 1 << 20

// Client calls the guard routes of a running Caddy.
type Client struct {
	// Address is the admin endpoint, as Caddy's --address takes it.
	Address string
}

// Error is an answer of the admin API that is not a success.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Call sends a request to a path below [Prefix] and returns the JSON answer.
// body may be nil. An error is an [*Error] if Caddy was reached.
func (c Client) Call(method, path string, body []byte) ([]byte, error) {
	var content io.Reader
	if body != nil {
		content = bytes.NewReader(body)
	}
	// Caddy's helper makes a new transport each time, so a kept connection would leak.
	response, err := caddycmd.AdminAPIRequest(c.Address, method, Prefix+path, http.Header{"Connection": {"close"}}, content)
	if err != nil {
		return nil, c.explain(err)
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// refusal is how Caddy's helper words a status of 400 or more. It gives no
// other access to the response.
var refusal = regexp.MustCompile(`(?s)^caddy responded with error: HTTP (\d+): (.*)`)

func (c Client) explain(err error) error {
	match := refusal.FindStringSubmatch(err.Error())
	if match == nil {
		return fmt.Errorf("cannot reach Caddy's admin API at %s: check that Caddy is running, or give --address or --config (%w)", c.Address, err)
	}
	status, _ := strconv.Atoi(match[1]) // the pattern admits only digits
	var body struct{ Error string }
	switch {
	case json.Unmarshal([]byte(match[2]), &body) == nil && body.Error != "":
		return &Error{status, body.Error}
	case status == http.StatusNotFound:
		return &Error{status, fmt.Sprintf("the server at %s has no guard routes: check that the running Caddy was built with caddy-guard", c.Address)}
	}
	return &Error{status, fmt.Sprintf("the server at %s answered %d: %.200s", c.Address, status, strings.TrimSpace(match[2]))}
}
