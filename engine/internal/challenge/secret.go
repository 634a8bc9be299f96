package challenge

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/internal/version"
)

const (
	secretKey     = "guard/challenge.json"
	secretVersion = version.ChallengeSecret
	// restoreTimeout bounds the one wait for storage that a request can meet.
	restoreTimeout = 2 * time.Second
	saveTimeout    = 30 * time.Second
	commitPoll     = 10 * time.Millisecond
	longestRetry   = 30 * time.Second
)

// secretDocument is the stored form of a generated secret.
type secretDocument struct {
	Version int    `json:"version"`
	Secret  string `json:"secret"`
}

// Secret holds the keys that passes are checked with. A generated one serves
// from the start, and gives way to the one in storage if there is one.
type Secret struct {
	keys     atomic.Pointer[keyring]
	restored sync.Once
	// problem is why the secret is not the one in storage.
	problem atomic.Pointer[string]
}

type keyring struct {
	secret  string
	current *Key
	// earlier still checks the passes from before the stored secret was read.
	earlier *Key
}

// NewSecret holds a secret that the config gives.
func NewSecret(text string) *Secret {
	s := new(Secret)
	s.keys.Store(&keyring{secret: text, current: NewKey(text)})
	return s
}

// GenerateSecret holds a random secret.
func GenerateSecret() *Secret { return NewSecret(rand.Text()) }

// Restore reads the stored secret, once in a process. It writes nothing.
func (s *Secret) Restore(storage *durable.Storage) {
	s.restored.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), restoreTimeout)
		defer cancel()
		_, _ = s.read(ctx, storage.Document(secretKey)) // Keep meets the same error, reports it and tries again
	})
}

// Keep returns once the secret is the one in storage, which it writes if there is
// none. A load can fail even after it has started, so it first waits for committed.
func (s *Secret) Keep(ctx context.Context, in *durable.Storage, committed func() bool, log *slog.Logger) {
	storage := in.Document(secretKey)
	for committed != nil && !committed() {
		if !pause(ctx, commitPoll) {
			return
		}
	}
	for retry := time.Second; ; retry = min(2*retry, longestRetry) {
		err := s.save(ctx, storage)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			if s.problem.Swap(nil) != nil {
				log.Info("the challenge secret is in storage now")
			}
			return
		}
		problem := fmt.Sprintf("The challenge secret cannot be kept in %s (%s): %v. Passes work on this node until it restarts. "+
			"Repair the storage, or set `secret` in the challenge block.", storage.Name(), storage.Location(), err)
		if s.problem.Swap(&problem) == nil {
			log.Error("the challenge secret cannot be kept in storage, so passes work only on this node and until it restarts: "+
				"repair the storage, or set `secret` in the challenge block", "location", storage.Location(), "error", err.Error())
		}
		if !pause(ctx, retry) {
			return
		}
	}
}

// Problem says why passes will not outlast the process, if they will not.
func (s *Secret) Problem() string {
	if problem := s.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// save never replaces a document, so of several nodes the first one's stands.
func (s *Secret) save(ctx context.Context, storage *durable.Document) error {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	if found, err := s.read(ctx, storage); found || err != nil {
		return err
	}
	doc, _ := json.Marshal(secretDocument{secretVersion, s.keys.Load().secret}) // it has no field that can fail
	if swapped, err := storage.Swap(ctx, 0, append(doc, '\n')); swapped || err != nil {
		return err
	}
	if found, err := s.read(ctx, storage); found || err != nil {
		return err
	}
	return errors.New("it was removed as it was being read")
}

func (s *Secret) read(ctx context.Context, storage *durable.Document) (found bool, err error) {
	raw, revision, err := storage.Read(ctx, 0)
	if revision == 0 || err != nil {
		return false, err
	}
	// The error of a decoder is left out, since it may quote the secret.
	var doc secretDocument
	err = json.Unmarshal(raw, &doc)
	switch {
	case doc.Version > secretVersion:
		return true, fmt.Errorf("it has version %d, and this build reads version %d: upgrade this node", doc.Version, secretVersion)
	case err != nil || doc.Version != secretVersion || doc.Secret == "":
		return true, errors.New("it is damaged: restore it, or delete it to have a new one made")
	}
	if keys := s.keys.Load(); keys.secret != doc.Secret {
		s.keys.Store(&keyring{secret: doc.Secret, current: NewKey(doc.Secret), earlier: keys.current})
	}
	return true, nil
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
