// Package fetch downloads data from a URL or looks up a DNS name, as seldom as
// it may. The last good copy and the time of the last attempt are kept in a
// storage, so that restarts and other nodes use them and do not ask again.
package fetch

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// month stands for the year and month in the URL of a file that is published monthly.
const month = "{month}"

var (
	urlStart    = regexp.MustCompile(`^(?i)https?://`)
	userInfo    = regexp.MustCompile(`^([^/]*//)?.*@`)
	placeholder = regexp.MustCompile(`\{[a-z]+(\.[^{}]+)?\}`)
)

// Request is what to fetch: a URL or the addresses of a host. It holds secrets,
// so only Name may be shown.
type Request struct {
	Name   string
	url    string
	header http.Header
	host   string
	id     string
}

// IsURL tells a URL from a path.
func IsURL(text string) bool { return urlStart.MatchString(text) }

// Redact removes the user info and the query from a URL, even a malformed one.
func Redact(text string) string {
	if parsed, err := url.Parse(placeholder.ReplaceAllString(text, "0")); err != nil || parsed.User != nil || parsed.Host == "" {
		text = userInfo.ReplaceAllString(text, "$1")
	}
	if end := strings.IndexAny(text, "?#"); end >= 0 {
		return text[:end]
	}
	return text
}

// URL returns the request for a URL. written is that URL before its placeholders
// were replaced; it gives the name, so that a secret in the path stays hidden too.
func URL(written, expanded string, header http.Header) (Request, error) {
	r := Request{Name: Redact(written), url: expanded, header: header}.identified()
	dated := strings.ReplaceAll(expanded, month, "0")
	switch parsed, err := url.Parse(dated); {
	case !IsURL(expanded):
		return r, fmt.Errorf("%s is not a URL: start it with https:// or http://", r.Name)
	case placeholder.MatchString(dated):
		return r, fmt.Errorf("%s has an unknown placeholder: use {env.NAME}, {file.PATH} or {month}", r.Name)
	case err != nil || parsed.Hostname() == "" || strings.Contains(expanded, " "):
		return r, fmt.Errorf("%s is not a valid URL: check its host and port, and percent-encode any space, /, ? or # in a password or token", r.Name)
	}
	return r, nil
}

// Host returns the request for the addresses of a DNS name.
func Host(name string) Request { return Request{Name: name, host: strings.ToLower(name)}.identified() }

// IsHost reports whether the request is for a DNS name.
func (r Request) IsHost() bool { return r.host != "" }

// Publisher is the host that gets the request's headers.
func (r Request) Publisher() string { return strings.ToLower(r.urlAt(time.Time{}).Hostname()) }

// ID is equal for requests that get the same answer. It reveals nothing of them.
func (r Request) ID() string { return r.id }

func (r Request) identified() Request {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q", r.url, r.host)
	for _, name := range slices.Sorted(maps.Keys(r.header)) {
		fmt.Fprintf(hash, " %q %q", name, r.header[name])
	}
	r.id = hex.EncodeToString(hash.Sum(nil)[:16])
	return r
}

func (r Request) urlAt(date time.Time) *url.URL {
	parsed, err := url.Parse(strings.ReplaceAll(r.url, month, date.UTC().Format("2006-01")))
	if err != nil {
		return new(url.URL)
	}
	return parsed
}

func (r Request) secrets() (all []string) {
	u := r.urlAt(time.Time{})
	if u.User != nil {
		password, _ := u.User.Password()
		all = append(all, password, u.User.Username(), base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	all = append(all, u.RawQuery)
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		_, value, _ := strings.Cut(pair, "=")
		decoded, _ := url.QueryUnescape(value)
		all = append(all, value, decoded)
	}
	for _, values := range r.header {
		for _, value := range values {
			all = append(all, strings.Fields(value)...)
		}
	}
	return all
}

// Hide removes the request's secrets from a message that quotes an answer, which
// may repeat them. A quote may be cut short, so the start of a secret counts too.
func (r Request) Hide(message string) string {
	const shortest, shortestStart, name = 4, 6, "\x00"
	message = strings.ReplaceAll(message, r.Name, name)
	for _, secret := range r.secrets() {
		for n := len(secret); n >= shortest && n >= min(len(secret), shortestStart); n-- {
			message = strings.ReplaceAll(message, secret[:n], "***")
		}
	}
	return strings.ReplaceAll(message, name, r.Name)
}

// failure names the request in err, and hides its secrets.
func (r Request) failure(err error) error {
	message := r.Hide(err.Error())
	if !strings.HasPrefix(message, r.Name) {
		message = r.Name + ": " + message
	}
	return errors.New(message)
}
