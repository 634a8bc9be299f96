package crowdsec

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"runtime/debug"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/internal/version"
)

const (
	streamPath = "/v1/decisions/stream"
	// filters asks for every decision of an address, where the API would give only the
	// longest, and then nothing when that one is deleted. It sends no scope that is not
	// named, so the usual others are named in order to be counted.
	filters = "dedup=false&scopes=ip,range,country,as,username,session"
	// maxValue bounds what is read for one decision, and so the memory for an answer.
	maxValue = 1 << 20
)

// client uses no proxy and follows no redirect, since either would be given the key.
var client = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

var userAgent = func() string {
	build, _ := debug.ReadBuildInfo()
	release, _, _ := strings.Cut(version.Guard(build), " ")
	return "caddy-guard/" + release
}()

// ParseURL returns the address of the stream. Its error quotes nothing, in case the
// key stands in the URL's place.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("the first argument is not an http:// or https:// URL: give that of the local API, such as http://127.0.0.1:8080")
	}
	if u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the URL goes on after its path: remove the part from ? or #")
	}
	for _, suffix := range []string{"/", "/stream", "/decisions", "/v1"} {
		u.Path = strings.TrimSuffix(u.Path, suffix)
	}
	u.Path, u.RawPath, u.RawQuery = u.Path+streamPath, "", filters
	return u, nil
}

// CheckKey never quotes the key.
func CheckKey(key string) error {
	if strings.TrimSpace(key) == "" || !httpguts.ValidHeaderFieldValue(strings.TrimSpace(key)) {
		return errors.New("the key is empty or has a control character: give the one that `cscli bouncers add caddy` prints, best as {env.NAME}")
	}
	return nil
}

// request asks for all decisions, or for the changes since the key's last request.
// Its errors hold nothing that the server wrote, which might repeat the key.
func request(ctx context.Context, stream url.URL, key string, whole bool) (io.ReadCloser, error) {
	if whole {
		stream.RawQuery = "startup=true&" + stream.RawQuery
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, stream.String(), nil)
	if err != nil {
		return nil, errors.New("the URL cannot be requested")
	}
	r.Header.Set("X-Api-Key", key)
	r.Header.Set("User-Agent", userAgent)
	response, err := client.Do(r)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(errors.Unwrap(err).Error(), key, "<key>"))
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	response.Body.Close()
	if response.StatusCode == http.StatusForbidden || response.StatusCode == http.StatusUnauthorized {
		return nil, errors.New("it does not know the key: give one from `cscli bouncers add caddy`")
	}
	return nil, fmt.Errorf("it answers with status %d: check that the URL is that of the local API", response.StatusCode)
}

var errNotAStream = errors.New("its answer is cut off, or is no stream of decisions: check that the URL is that of the local API")

// decode reads an answer one decision at a time.
func decode(body io.Reader, each func(w *wireDecision, deleted bool)) error {
	limited := &io.LimitedReader{R: body, N: maxValue}
	in := json.NewDecoder(limited)
	if open, _ := in.Token(); open != json.Delim('{') {
		return errNotAStream
	}
	// Without this, any JSON object would pass for an empty list and lift every ban.
	var hasList bool
	for in.More() {
		name, err := in.Token()
		if err != nil {
			return errNotAStream
		}
		if name != "new" && name != "deleted" {
			if in.Decode(new(json.RawMessage)) != nil {
				return errNotAStream
			}
			continue
		}
		hasList = true
		open, err := in.Token()
		if err != nil || open != nil && open != json.Delim('[') {
			return errNotAStream
		}
		if open == nil {
			continue
		}
		for in.More() {
			var w wireDecision
			if limited.N = maxValue; in.Decode(&w) != nil {
				return errNotAStream
			}
			each(&w, name == "deleted")
		}
		if _, err := in.Token(); err != nil {
			return errNotAStream
		}
	}
	if _, err := in.Token(); err != nil || !hasList {
		return errNotAStream
	}
	return nil
}
