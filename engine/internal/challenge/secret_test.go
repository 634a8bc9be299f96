package challenge

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

func storageWith(document string) *storagetest.Storage {
	return storagetest.New(storagetest.Plain).Put(secretKey, document)
}

// request has a method, a Cookie header and other headers, each under its name.
type request map[string]string

func (r request) Attribute(a *key.Attribute) (string, error) {
	switch a {
	case key.Method:
		return r["method"], nil
	case key.Cookies:
		return r["Cookie"], nil
	}
	return r[a.Name], nil
}

func newNode(storage *storagetest.Storage) *Challenger {
	return &Challenger{Difficulty: work, Lifetime: day, Secret: GenerateSecret(), Storage: durable.Open(storage)}
}

func passFrom(c *Challenger) request {
	puzzle, _ := c.Puzzle(clock.Now(), reader.Address, nil)
	return request{"Cookie": challengetest.Cookie(challengetest.Solve(puzzle, work))}
}

func honours(c *Challenger, r request) bool {
	_, ok := c.Pass(clock.Now(), reader.Address, r)
	return ok
}

var noLog = slog.New(slog.DiscardHandler)

func TestNodesThatStartTogetherAgree(t *testing.T) {
	storage := storagetest.New(storagetest.Plain)
	nodes := []*Challenger{newNode(storage), newNode(storage), newNode(storage)}
	var early []request
	for _, node := range nodes {
		early = append(early, passFrom(node))
	}
	if len(storage.All()) > 0 {
		t.Fatal("serving wrote to the storage")
	}
	var keeping sync.WaitGroup
	for _, node := range nodes {
		keeping.Go(func() { node.Secret.Keep(t.Context(), node.Storage, nil, noLog) })
	}
	keeping.Wait()
	for i, node := range nodes {
		if !honours(node, early[i]) {
			t.Errorf("node %d forgot a pass of its first moments", i)
		}
		if !honours(newNode(storage), passFrom(node)) || !honours(nodes[0], passFrom(node)) {
			t.Errorf("a pass of node %d does not travel", i)
		}
	}
}

func TestStoredSecretVersion1(t *testing.T) {
	node := newNode(storageWith(`{"version":1,"secret":"a secret for tests"}`))
	if _, ok := node.keys().current.check(challengetest.Cookie(earn(reader)), reader, noon); !ok {
		t.Error("the stored secret is not in use")
	}
}

func TestSecretWaitsForCommitAndForStorage(t *testing.T) {
	for name, c := range map[string]struct {
		document  string
		err       error
		committed bool
		problem   string
	}{
		"a load that fails": {"", nil, false, ""},
		"an outage":         {"", errors.New("no disk"), true, "no disk"},
		"a newer version":   {`{"version":2,"secret":["hush"]}`, nil, true, "upgrade this node"},
		"a damaged file":    {`{"version":1,"secret":"hush`, nil, true, "damaged"},
	} {
		synctest.Test(t, func(t *testing.T) {
			storage := storageWith(c.document)
			if c.document == "" {
				storage.Clear()
			}
			storage.Fail(c.err)
			node := newNode(storage)
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			go node.Secret.Keep(ctx, node.Storage, func() bool { return c.committed }, noLog)
			time.Sleep(5 * time.Second)
			synctest.Wait()
			problem := node.Secret.Problem()
			if !strings.Contains(problem, c.problem) || strings.Contains(problem, "hush") || storage.All()[secretKey] != c.document {
				t.Errorf("%s: the problem is %q, and the storage has %q", name, problem, storage.All())
			}
			pass := passFrom(node)
			if !honours(node, pass) {
				t.Errorf("%s: no pass works meanwhile", name)
			}
			if !c.committed {
				return
			}
			storage.Clear()
			storage.Fail(nil)
			time.Sleep(longestRetry)
			if node.Secret.Problem() != "" || !honours(newNode(storage), pass) {
				t.Errorf("%s: the secret was not saved after the repair", name)
			}
		})
	}
}
