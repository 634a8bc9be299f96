package dashboard

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"sync/atomic"
)

// session trades the printed token, once, for a secret that lasts as long as
// the process. The page keeps the secret in its origin's storage and sends it
// in a header: a cookie would go to every other port of this host as well.
type session struct {
	token, secret string
	spent         atomic.Bool
}

func newSession() *session { return &session{token: rand.Text(), secret: rand.Text()} }

func (s *session) open(w http.ResponseWriter, r *http.Request) {
	switch {
	case !bears(r, s.token):
		fail(w, http.StatusUnauthorized, "this link is incomplete, or is from an earlier run")
	case s.spent.Swap(true):
		fail(w, http.StatusUnauthorized, "this link has been used already")
	default:
		reply(w, http.StatusOK, "session", s.secret)
	}
}

func (s *session) admits(r *http.Request) bool { return bears(r, s.secret) }

func bears(r *http.Request, credential string) bool {
	return subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+credential)) == 1
}
