package resend

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/internal/version"
)

// A sealed form opens only where it was posted. Otherwise whoever got hold of one could
// read it, by posting it to a page that shows its input or to a site of their own.
//
// After a 307 or 308 the browser posts the sealed form again, elsewhere. So that answer
// sets a permit: a cookie with the form's number and the new destination, sealed.
const permitSuffix = "_to"

// destination is a digest of a host and a path.
type destination [sha256.Size]byte

// destinationOf leaves out the port and "www.", since a redirect to another host can bring no permit.
func destinationOf(u *url.URL) destination {
	name := strings.TrimPrefix(strings.ToLower(u.Hostname()), "www.")
	return sha256.Sum256(fmt.Appendf(nil, "%d %s %s", version.ChallengeForm, name, cmp.Or(u.Path, "/")))
}

// addressOf is where the client sent a request, before any rewrite.
func addressOf(r *http.Request) *url.URL {
	sent := host.SentURL(r)
	return &url.URL{Host: r.Host, Path: sent.Path, RawPath: sent.RawPath}
}

// delivery is a sealed form that has arrived at an address.
type delivery struct {
	number  string
	address *url.URL
	sealer  Sealer
	secure  bool
}

func (d *delivery) permitName() string { return ticketPrefix + d.number + permitSuffix }

func (d *delivery) permitFor(u *url.URL) []byte {
	to := destinationOf(u)
	return slices.Concat([]byte(d.number), to[:])
}

// permitIn returns the name of the cookie that lets the form open here, or nil.
func (d *delivery) permitIn(r *http.Request) []string {
	for name, pair := range cookiesOf(r) {
		if strings.TrimPrefix(name, securePrefix) != d.permitName() {
			continue
		}
		_, value, _ := strings.Cut(pair, "=")
		sealed, _ := encoding.DecodeString(value) // a damaged one does not open
		if permit, err := d.sealer.Unseal(sealed); err == nil && bytes.Equal(permit, d.permitFor(d.address)) {
			return []string{name}
		}
	}
	return nil
}

// permitRedirect lets the form open at the answer's Location.
func (d *delivery) permitRedirect(header http.Header) {
	if target, err := d.address.Parse(header.Get("Location")); err == nil {
		permit := encoding.EncodeToString(d.sealer.Seal(d.permitFor(target)))
		header.Add("Set-Cookie", SetNote(d.permitName()+"="+permit, d.secure, time.Minute))
	}
}
